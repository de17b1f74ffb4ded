set(template_dir ${PROJECT_SOURCE_DIR}/templates)
set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_templates.cmake)
file(GLOB templates CONFIGURE_DEPENDS ${template_dir}/rowjit/*.cuh)
add_custom_command(
  OUTPUT device_library.cpp
  COMMAND ${CMAKE_COMMAND} -DTEMPLATE_DIR=${template_dir} -DOUTPUT=device_library.cpp
          -P ${embed_script}
  DEPENDS ${templates} ${embed_script}
  VERBATIM)

# Only what the public headers declare is visible outside a shared library.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A file in ops/ is a family of operations, and defines FILE_operations(). Those that are named here
# come first in the catalog.
set(families softmax reduce norm norm_backward gated_norm loss shard_loss distribution topk)
file(GLOB family_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ops ops/*.cpp)
list(TRANSFORM family_files REPLACE "\\.cpp$" "")
list(APPEND families ${family_files})
list(REMOVE_DUPLICATES families)
list(TRANSFORM families REPLACE ".+" "ROWJIT_FAMILY(\\0_operations)\n")
string(JOIN "" families ${families})
file(CONFIGURE OUTPUT families.inc CONTENT "@families@" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^bindings/python/")
add_library(rowjit_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/device_library.cpp)
# The linter reads the units before this is made, and a changed template then rebuilds only it.
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/device_library.cpp
             PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(rowjit_objects PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                 ${CMAKE_CURRENT_SOURCE_DIR}
                                                 ${CMAKE_CURRENT_BINARY_DIR})
# CUDA's come first, since the folder of the others may hold an older toolkit too.
target_link_libraries(rowjit_objects PUBLIC rowjit_cuda_headers rowjit_fmt rowjit_json
                                            OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})

# For the tools and the tests, which go behind the public headers.
add_library(rowjit_internals STATIC EXCLUDE_FROM_ALL)
target_link_libraries(rowjit_internals PUBLIC rowjit_objects)

add_library(rowjit $<TARGET_OBJECTS:rowjit_objects>)
add_library(rowjit::rowjit ALIAS rowjit)
target_compile_features(rowjit INTERFACE cxx_std_20)
target_include_directories(rowjit INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(rowjit PRIVATE OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})

if(BUILD_SHARED_LIBS)
  # The C++ structs gain members in minor releases, so each of those has its own soname.
  set(export_list ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(rowjit PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${export_list}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  # Formulas and the default runtime last until the process ends, so dlclose must not unload them.
  target_link_options(rowjit PRIVATE LINKER:--version-script=${export_list} LINKER:-z,nodelete)
else()
  target_link_libraries(rowjit INTERFACE "$<$<NOT:$<LINK_LANGUAGE:CXX>>:${cxx_runtime_libraries}>")
endif()

set_property(SOURCE runtime/runtime.cpp PROPERTY COMPILE_DEFINITIONS
             ROWJIT_VERSION="${PROJECT_VERSION}")
set_property(SOURCE jit/find_nvrtc.cpp PROPERTY COMPILE_DEFINITIONS
             ROWJIT_NVRTC_DIR="$<$<BOOL:${ROWJIT_NVRTC_DIR}>:${ROWJIT_NVRTC_DIR}>")
# It must be the first to include fmt.
set_property(SOURCE support/format.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
