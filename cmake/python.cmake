# What the Python package needs beyond the library. Headers may come from installed wheels.
include(FetchContent)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';')"
                OUTPUT_VARIABLE import_dirs OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
list(TRANSFORM import_dirs APPEND /nvidia/cu13 OUTPUT_VARIABLE cuda_wheel_roots)

find_package(nanobind CONFIG REQUIRED HINTS ${import_dirs} PATH_SUFFIXES nanobind/cmake)

# The exchange table came with DLPack 1.2, which is newer than what many distributions have.
function(rowjit_has_exchange_table result dir)
  file(STRINGS "${dir}/dlpack.h" mentions REGEX "DLPackExchangeAPI")
  if(NOT mentions)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(ROWJIT_DLPACK_INCLUDE_DIR dlpack.h HINTS ${import_dirs}
          PATH_SUFFIXES dlpack tvm_ffi/include/dlpack torch/include/ATen
          VALIDATOR rowjit_has_exchange_table)
if(NOT ROWJIT_DLPACK_INCLUDE_DIR)
  message(STATUS "DLPack 1.2 or later is not installed; downloading dmlc/dlpack v1.2")
  FetchContent_Declare(rowjit_dlpack GIT_REPOSITORY https://github.com/dmlc/dlpack.git
                       GIT_TAG v1.2 GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(rowjit_dlpack)
  set(ROWJIT_DLPACK_INCLUDE_DIR "${rowjit_dlpack_SOURCE_DIR}/include/dlpack")
endif()

find_path(ROWJIT_XLA_INCLUDE_DIR xla/ffi/api/c_api.h HINTS ${import_dirs}
          PATH_SUFFIXES jaxlib/include)
if(NOT ROWJIT_XLA_INCLUDE_DIR)
  message(FATAL_ERROR "XLA's header xla/ffi/api/c_api.h is missing; run `pip install jaxlib`, or "
                      "set ROWJIT_XLA_INCLUDE_DIR to the folder that holds xla/")
endif()
