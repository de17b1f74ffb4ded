# The host tests again, with a library that is built under AddressSanitizer and UBSan.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)

set(library_dir ${PROJECT_SOURCE_DIR}/src)
get_target_property(sources rowjit_objects SOURCES)
add_library(rowjit_sanitized OBJECT)
foreach(source IN LISTS sources)
  cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${library_dir})
  target_sources(rowjit_sanitized PRIVATE ${source})
  foreach(property IN ITEMS COMPILE_DEFINITIONS SKIP_UNITY_BUILD_INCLUSION)
    get_property(value SOURCE ${source} DIRECTORY ${library_dir} PROPERTY ${property})
    if(value)
      set_property(SOURCE ${source} PROPERTY ${property} "${value}")
    endif()
  endforeach()
endforeach()
target_link_libraries(rowjit_sanitized PRIVATE rowjit_objects)
add_dependencies(rowjit_sanitized rowjit_objects)
# One unit instruments each template once, which halves the time. So no two files of the library
# may give one name to different things, even in anonymous namespaces.
set_target_properties(rowjit_sanitized PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      EXPORT_COMPILE_COMMANDS OFF)
# Checks that are calls compile faster than inline ones.
target_compile_options(rowjit_sanitized PRIVATE ${sanitizers} -g1
  $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)

# Links the objects of `program` anew. The library's go first, so that its copy of an inline
# function is the one that is kept. Further arguments go to the program.
function(rowjit_sanitized_test name program)
  add_executable(sanitized_${program} $<TARGET_OBJECTS:rowjit_sanitized>
                 $<TARGET_OBJECTS:${program}>)
  target_link_libraries(sanitized_${program} PRIVATE $<TARGET_PROPERTY:${program},LINK_LIBRARIES>)
  target_link_options(sanitized_${program} PRIVATE ${sanitizers}
                      $<TARGET_PROPERTY:${program},LINK_OPTIONS>)
  rowjit_test(${name} sanitized_${program} ${ARGN})
endfunction()

# These three sweeps would take six times as long as all the rest.
rowjit_sanitized_test(host.sanitized host_tests "~the gradients of random formulas"
                      "~pins are kept in a sound plan*" "~an invariant plan deals out the columns*")
# This one spends its time in NVRTC, which the sanitizers slow down and cannot see into.
rowjit_sanitized_test(host.sanitized.mock_driver mock_driver_tests "~[.]"
                      "~each typed call spreads*")
rowjit_sanitized_test(host.sanitized.c_api c_api_tests)
# To count allocations, these two replace the plain operator new with one that calls malloc.
# NVRTC allocates so often that keeping each allocation's stack would double the time.
set_property(TEST host.sanitized.mock_driver host.sanitized.c_api APPEND
             PROPERTY ENVIRONMENT ASAN_OPTIONS=alloc_dealloc_mismatch=0:malloc_context_size=0)
set_tests_properties(host.sanitized host.sanitized.mock_driver PROPERTIES COST 100)
