# A project that builds rowjit, from CHECKOUT, as a part of itself.
cmake_minimum_required(VERSION 3.25)
project(embedding LANGUAGES C CXX)

# As scikit-build-core would for this project's own wheel, which must not gain rowjit's module.
set(SKBUILD 2)
add_subdirectory(${CHECKOUT} rowjit)
if(CMAKE_BUILD_TYPE OR TARGET rowjit_cli11 OR TARGET rowjit_cli OR TARGET rowjit_testing)
  message(FATAL_ERROR "rowjit chose a build type, or builds more than its library")
endif()

add_executable(threads threads.cpp)
target_include_directories(threads PRIVATE ${CHECKOUT}/tests ${ROWJIT_CUDA_INCLUDE_DIR})
target_link_libraries(threads PRIVATE rowjit::rowjit ${MOCK_DRIVER})
target_link_options(threads PRIVATE LINKER:--disable-new-dtags)

add_executable(unaffected unaffected.c)
target_link_libraries(unaffected PRIVATE rowjit::rowjit)
target_compile_options(unaffected PRIVATE -Werror)
