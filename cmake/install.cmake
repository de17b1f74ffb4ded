include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rowjit)

install(TARGETS rowjit EXPORT rowjit-targets)
install(DIRECTORY include/ TYPE INCLUDE)
# The library has these built in. They are installed for those who read or compile generated source.
install(DIRECTORY templates DESTINATION ${CMAKE_INSTALL_DATADIR}/rowjit)
if(ROWJIT_BUILD_CLI)
  install(TARGETS rowjit_cli)
endif()

install(EXPORT rowjit-targets NAMESPACE rowjit:: DESTINATION ${package_dir})
write_basic_package_version_file(rowjit-config-version.cmake COMPATIBILITY AnyNewerVersion)
get_target_property(library_type rowjit TYPE)
configure_file(cmake/rowjit-config.cmake.in rowjit-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rowjit-config.cmake
              ${PROJECT_BINARY_DIR}/rowjit-config-version.cmake DESTINATION ${package_dir})

# The paths in rowjit.pc start from its own folder, so that an installation can move.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
           BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE pc_include_dir)
# An installation has one kind of library, so its users should not have to say --static.
set(pc_requires "")
set(pc_libraries "")
if(library_type STREQUAL STATIC_LIBRARY)
  set(pc_requires libcrypto)
  set(pc_libraries ${cxx_runtime_libraries} ${CMAKE_DL_LIBS} pthread)
  list(TRANSFORM pc_libraries PREPEND -l)
  list(JOIN pc_libraries " " pc_libraries)
endif()
configure_file(cmake/rowjit.pc.in rowjit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rowjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
