# Catch2 2 and 3 both work; common/catch.hpp hides the difference.
find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git GIT_TAG v3.4.0
                       GIT_SHALLOW ON)
  FetchContent_MakeAvailable(Catch2)
endif()

# The tests' own code is large and runs briefly, so optimizing it would cost more than it saves.
add_compile_options(-O0)
# Their files reuse names.
set(CMAKE_UNITY_BUILD OFF)

add_library(rowjit_testing STATIC common/main.cpp common/random_formulas.cpp common/temp_dir.cpp)
target_include_directories(rowjit_testing PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rowjit_testing PUBLIC rowjit_internals Catch2::Catch2)
target_compile_definitions(rowjit_testing PUBLIC ROWJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

function(rowjit_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE rowjit_testing)
endfunction()

# A test that cannot run here says why and exits with 77, which CTest reports as skipped.
function(rowjit_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
                       ENVIRONMENT ROWJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

function(rowjit_skipped_test name reason)
  rowjit_test(${name} sh -c "echo 'skipped: ${reason}' && exit 77")
endfunction()

# Host

rowjit_test_program(host_tests
  call/binding_test.cpp
  call/contract_test.cpp
  codegen/generator_test.cpp
  ir/builder_test.cpp
  ir/gradients_test.cpp
  jit/disk_cache_test.cpp
  jit/nvrtc_test.cpp
  lang/formula_builder_test.cpp
  lang/formula_errors_test.cpp
  lang/formula_test.cpp
  plan/planner_test.cpp
  plan/target_test.cpp
  reference/interpreter_test.cpp
  runtime/checked_call_test.cpp
  runtime/launches_test.cpp
  runtime/runtime_test.cpp
  schedule/schedule_test.cpp
  support/parse_test.cpp
  support/support_test.cpp)
target_precompile_headers(host_tests PRIVATE common/catch.hpp <filesystem>)
rowjit_test(host host_tests)

add_library(rowjit_samples STATIC samples/samples.cpp)
target_link_libraries(rowjit_samples PUBLIC rowjit_testing)

# Linking the mock makes it the libcuda.so.1 that rowjit finds.
add_library(mock_driver SHARED runtime/mock_driver.cpp)
target_link_libraries(mock_driver PRIVATE rowjit_cuda_headers)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
# The older kind of search path goes before LD_LIBRARY_PATH, which may hold a real driver.
target_link_options(mock_driver INTERFACE LINKER:--disable-new-dtags)
rowjit_test_program(mock_driver_tests runtime/calls_test.cpp runtime/call_rules_test.cpp
                    runtime/mock_driver_test.cpp runtime/tuning_test.cpp deploy/warm_up_test.cpp
                    samples/table_test.cpp common/allocations.cpp)
target_link_libraries(mock_driver_tests PRIVATE mock_driver rowjit_samples)
rowjit_test(host.mock_driver mock_driver_tests)

# The reader is built again here, so that the sanitizers see into it.
set(npy_sources host_tensor npy npy_header)
list(TRANSFORM npy_sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/tools/cli/\\0.cpp")
rowjit_test_program(npy_tests tools/npy_test.cpp ${npy_sources})
target_include_directories(npy_tests PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_options(npy_tests PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(npy_tests PRIVATE -fsanitize=address,undefined)
rowjit_test(host.npy npy_tests)

rowjit_test_program(manifest_tests deploy/manifest_entry_test.cpp)
rowjit_test(host.manifest manifest_tests)

# What the tests in cli/ start, besides the command itself.
add_executable(client processes/client.cpp)
target_include_directories(client PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(client PRIVATE rowjit::rowjit rowjit_cuda_headers mock_driver)
add_executable(churn processes/churn.cpp)
target_link_libraries(churn PRIVATE rowjit_internals)
add_executable(print_sample_results samples/print_results.cpp)
target_link_libraries(print_sample_results PRIVATE rowjit_samples)
add_library(faulty_files MODULE processes/faulty_files.cpp)
target_link_libraries(faulty_files PRIVATE ${CMAKE_DL_LIBS})

find_package(Python3 COMPONENTS Interpreter)
execute_process(COMMAND ${Python3_EXECUTABLE} -c "import numpy, pytest" RESULT_VARIABLE lacks_pytest
                ERROR_QUIET)
if(lacks_pytest)
  rowjit_skipped_test(host.cli "needs Python with NumPy and pytest")
else()
  rowjit_test(host.cli ${CMAKE_COMMAND} -E env ROWJIT_CLI=$<TARGET_FILE:rowjit_cli>
              ROWJIT_TEST_PROGRAMS=${CMAKE_CURRENT_BINARY_DIR}
              ROWJIT_TEST_NVRTC_12=${ROWJIT_TEST_NVRTC_12}
              PYTHONDONTWRITEBYTECODE=1
              ${Python3_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider
              ${CMAKE_CURRENT_SOURCE_DIR}/cli)
endif()

add_subdirectory(c)
add_subdirectory(install)
add_subdirectory(sanitized)

# Compile

rowjit_test_program(compile_tests jit/sweep_test.cpp)
rowjit_test(compile compile_tests)
if(ROWJIT_TEST_NVRTC_12)
  rowjit_test(compile.nvrtc12 ${CMAKE_COMMAND} -E env ROWJIT_NVRTC=${ROWJIT_TEST_NVRTC_12}
              $<TARGET_FILE:compile_tests> [nvrtc12])
else()
  rowjit_skipped_test(compile.nvrtc12 "needs -DROWJIT_TEST_NVRTC_12=FOLDER")
endif()

# The same cases run on the emulator and on the GPU.

set(kernel_topics operations plans layouts numbers gradients sums formulas fused selection
                  invariance targets range functions axes parts widths slabs few_rows rotary
                  sampling hadamard serving)
list(TRANSFORM kernel_topics REPLACE ".+" "kernels/\\0_test.cpp" OUTPUT_VARIABLE kernel_sources)
add_library(kernel_cases OBJECT kernels/harness.cpp ${kernel_sources})
target_link_libraries(kernel_cases PUBLIC rowjit_testing)
set_property(SOURCE kernels/harness.cpp emulator/machine.cpp PROPERTY COMPILE_OPTIONS -O1)
target_precompile_headers(kernel_cases PRIVATE kernels/harness.hpp)
set_property(SOURCE kernels/harness.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)

rowjit_test_program(emulated_tests emulator/device.cpp emulator/machine.cpp
                    emulator/machine_test.cpp)
target_link_libraries(emulated_tests PRIVATE kernel_cases)
target_compile_definitions(emulated_tests PRIVATE ROWJIT_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
target_compile_options(emulated_tests PRIVATE -fsanitize=address)
target_link_options(emulated_tests PRIVATE -fsanitize=address,alignment,bounds)
set_target_properties(emulated_tests PROPERTIES ENABLE_EXPORTS ON)

rowjit_test_program(gpu_tests gpu/device.cpp gpu/fixtures.cpp gpu/launch_test.cpp gpu/size_test.cpp
                    gpu/soak_test.cpp)
target_link_libraries(gpu_tests PRIVATE kernel_cases rowjit_gpu)

foreach(topic IN LISTS kernel_topics ITEMS machine)
  rowjit_test(emulated.${topic} emulated_tests [${topic}])
endforeach()
foreach(topic IN LISTS kernel_topics ITEMS launch size soak more_invariance)
  rowjit_test(gpu.${topic} gpu_tests [${topic}])
endforeach()
# It reads how much of the GPU's memory is in use.
set_tests_properties(gpu.soak PROPERTIES RUN_SERIAL ON)
foreach(tool IN ITEMS memcheck racecheck synccheck)
  set(sanitize sh ${CMAKE_CURRENT_SOURCE_DIR}/gpu/sanitize.sh ${tool} $<TARGET_FILE:gpu_tests>)
  rowjit_test(gpu.${tool}.plans ${sanitize} [plans],[layouts])
  rowjit_test(gpu.${tool}.slabs ${sanitize} [slabs],[few_rows])
  rowjit_test(gpu.${tool}.selection ${sanitize} [selection],[fused])
  rowjit_test(gpu.${tool}.serving ${sanitize} [sampling],[hadamard],[serving])
  rowjit_test(gpu.${tool}.sums ${sanitize} [sums]~[not_for_${tool}])
endforeach()
rowjit_skipped_test(gpu.synccheck.crowded "synccheck faults on many clusters of 16")

# The manual's examples

foreach(example IN ITEMS inspect formula)
  add_executable(example_${example} ../docs/examples/${example}.cpp)
  target_link_libraries(example_${example} PRIVATE rowjit::rowjit)
  rowjit_test(host.example.${example} example_${example})
endforeach()

# That example runs in cache-only mode, on the kernels that this leaves in the tests' cache.
set(decode_manifest ${PROJECT_SOURCE_DIR}/docs/examples/decode_step.json)
rowjit_test(compile.example.decode_step rowjit_cli precompile ${decode_manifest})
set_tests_properties(compile.example.decode_step PROPERTIES FIXTURES_SETUP decode_kernels)

find_path(ROWJIT_CUDA_CRT_DIR crt/host_defines.h HINTS ${ROWJIT_CUDA_INCLUDE_DIR})
find_library(ROWJIT_CUDART cudart_static HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
if(ROWJIT_CUDA_CRT_DIR AND ROWJIT_CUDART)
  foreach(example IN ITEMS softmax decode_step)
    add_executable(example_${example} ../docs/examples/${example}.cpp)
    target_link_libraries(example_${example} PRIVATE rowjit::rowjit rowjit_cuda_headers ${ROWJIT_CUDART} rt)
  endforeach()
  rowjit_test(gpu.example example_softmax)
  rowjit_test(gpu.example.decode_step example_decode_step ${decode_manifest}
              ${CMAKE_CURRENT_BINARY_DIR}/cache)
  set_tests_properties(gpu.example.decode_step PROPERTIES FIXTURES_REQUIRED decode_kernels)
else()
  rowjit_skipped_test(gpu.example "needs the CUDA runtime library")
  rowjit_skipped_test(gpu.example.decode_step "needs the CUDA runtime library")
endif()

# A long test that starts last would leave the other cores idle.
set_tests_properties(compile PROPERTIES COST 100)
