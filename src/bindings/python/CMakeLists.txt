# NOMINSIZE: this module is on the path of every launch, so speed matters more than size.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_DOMAIN rowjit ${sources})
target_include_directories(_native SYSTEM PRIVATE "${ROWJIT_DLPACK_INCLUDE_DIR}"
                           "${ROWJIT_XLA_INCLUDE_DIR}")
target_link_libraries(_native PRIVATE rowjit_internals)
# Another extension in the process may hold another version of rowjit, or of the C++ runtime.
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS _native LIBRARY DESTINATION rowjit)
install(TARGETS rowjit_cli RUNTIME DESTINATION rowjit/bin)
