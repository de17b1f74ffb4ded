cmake_minimum_required(VERSION 3.25)
project(rowjit VERSION 0.3.0 LANGUAGES CXX
        DESCRIPTION "Row-wise CUDA reductions, generated and compiled at run time")

option(ROWJIT_BUILD_CLI "Build the rowjit command" ${PROJECT_IS_TOP_LEVEL})
option(ROWJIT_BUILD_TESTS "Build the tests and the examples" OFF)
option(ROWJIT_INSTALL "Install rowjit" ${PROJECT_IS_TOP_LEVEL})

# These reach the whole build, so they are for an enclosing project to choose.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  # Most of a file's time goes into the headers and templates that all the files share.
  option(CMAKE_UNITY_BUILD "Compile in a few large units: quicker at first, slower after an edit" ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 40 CACHE STRING "The files in each of those units")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
# scikit-build-core sets SKBUILD when pip builds a Python package, which may be an enclosing one.
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(cmake/python.cmake)
endif()
include(cmake/dependencies.cmake)
add_compile_options(-Wall -Wextra)
# At -O2, g++ 12.2 rewrites a loop's addresses as offsets from 0, takes them for null, and drops the
# call that holds the loop. Rows along more than two axes would be left unwritten.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fno-delete-null-pointer-checks>)

add_subdirectory(src)
if(ROWJIT_BUILD_CLI OR ROWJIT_BUILD_TESTS)
  add_subdirectory(tools)
endif()
if(ROWJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(src/bindings/python)
elseif(ROWJIT_INSTALL)
  include(cmake/install.cmake)
endif()
