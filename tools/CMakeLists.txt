add_library(rowjit_gpu STATIC gpu/gpu.cpp gpu/read_kernel.cpp gpu/stopwatch.cpp)
target_include_directories(rowjit_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rowjit_gpu PUBLIC rowjit_internals)

# The benchmark times the manual's formulas, wherever it is installed.
file(GLOB formulas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/examples/formulas/*.row)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${formulas})
set(entries "")
foreach(formula IN LISTS formulas)
  cmake_path(GET formula STEM name)
  file(READ ${formula} text)
  string(APPEND entries "{\"${name}\", R\"formula(${text})formula\"},\n")
endforeach()
file(CONFIGURE OUTPUT example_formulas.inc CONTENT "@entries@" @ONLY)

add_executable(rowjit_cli
  bench/bench.cpp
  bench/candidates.cpp
  bench/dimensions.cpp
  bench/host_time.cpp
  bench/search.cpp
  bench/suites.cpp
  bench/workload.cpp
  cli/cache.cpp
  cli/doctor.cpp
  cli/host_tensor.cpp
  cli/inspect.cpp
  cli/kernel_options.cpp
  cli/main.cpp
  cli/npy.cpp
  cli/npy_header.cpp
  cli/ops.cpp
  cli/precompile.cpp
  cli/run.cpp
  cli/run_call.cpp
  cli/signals.cpp
  cli/tune.cpp)
target_include_directories(rowjit_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(rowjit_cli PRIVATE rowjit_gpu rowjit_cli11)
set_target_properties(rowjit_cli PROPERTIES OUTPUT_NAME rowjit
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
