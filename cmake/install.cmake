install(TARGETS minitrain mini_kernels ${mini_tools} EXPORT minitrain RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY docs/ DESTINATION share/minitrain/docs)
install(FILES CHANGELOG.md DESTINATION share/doc/minitrain)
install(DIRECTORY models/ DESTINATION share/minitrain/models PATTERN __pycache__ EXCLUDE)
install(DIRECTORY third_party/licenses DESTINATION share/doc/minitrain)
install(FILES LICENSE DESTINATION share/doc/minitrain RENAME copyright)
install(DIRECTORY ${mini_include_folder}/ DESTINATION include)

# For find_package(minitrain).
include(CMakePackageConfigHelpers)
set(version_file ${PROJECT_BINARY_DIR}/minitrain-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)
install(EXPORT minitrain NAMESPACE minitrain:: FILE minitrain-targets.cmake DESTINATION lib/cmake/minitrain)
install(FILES cmake/minitrain-config.cmake cmake/plugins.cmake ${version_file} DESTINATION lib/cmake/minitrain)

# The same for the build folder.
set(in_build ${PROJECT_BINARY_DIR}/lib/cmake/minitrain)
export(EXPORT minitrain NAMESPACE minitrain:: FILE ${in_build}/minitrain-targets.cmake)
foreach(name minitrain-config.cmake plugins.cmake)
  configure_file(cmake/${name} ${in_build}/${name} COPYONLY)
endforeach()

# The tarball always takes the component `bundle`. Neither package takes `tests`.
set(unless_relocatable EXCLUDE_FROM_ALL)
if(MINI_RELOCATABLE)
  set(unless_relocatable "")
endif()
if(MINI_TESTS)
  install(TARGETS ${mini_test_targets}
    RUNTIME DESTINATION bin COMPONENT tests ${unless_relocatable}
    LIBRARY DESTINATION lib COMPONENT tests ${unless_relocatable})
  install(CODE "set(tests \"$<TARGET_FILE:mini_tests>\")" COMPONENT tests ${unless_relocatable})
endif()
install(CODE "set(library \"$<TARGET_FILE:minitrain>\")" SCRIPT cmake/bundle.cmake COMPONENT bundle ${unless_relocatable})
