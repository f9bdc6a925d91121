find_package(GTest REQUIRED)
pkg_check_modules(turbojpeg REQUIRED IMPORTED_TARGET libturbojpeg)
include(GoogleTest)
add_subdirectory(plugins)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp)
if(NOT mini_has_cuda)
  list(FILTER sources EXCLUDE REGEX formula/source_test.cpp)
endif()
add_executable(mini_tests ${sources})
target_link_libraries(mini_tests PRIVATE mini_tools GTest::gmock GTest::gtest_main
  protobuf::libprotobuf PkgConfig::hdf5 PkgConfig::lmdb PkgConfig::images PkgConfig::turbojpeg PNG::PNG ZLIB::ZLIB ${LEVELDB_LIBRARY})
target_compile_options(mini_tests PRIVATE -O0)
add_dependencies(mini_tests ${mini_tools} ${plugins})
gtest_discover_tests(mini_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

add_test(NAME Tree.IncludesPointOneWay COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/includes.cmake)
add_test(NAME Examples.Program COMMAND example_program WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/models/program)
set_tests_properties(Examples.Program PROPERTIES PASS_REGULAR_EXPRESSION "The weight is 2.000")
foreach(tool ${mini_tools})
  add_test(NAME Version.${tool} COMMAND ${tool} --version)
  set_tests_properties(Version.${tool} PROPERTIES PASS_REGULAR_EXPRESSION "^${tool} ${PROJECT_VERSION}\n$")
endforeach()

if(MINI_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME Python COMMAND ${Python_EXECUTABLE} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(Python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

# The tests find the examples and the manual where an installed copy has them.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/minitrain)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/models ${PROJECT_BINARY_DIR}/share/minitrain/models SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/docs ${PROJECT_BINARY_DIR}/share/minitrain/docs SYMBOLIC)

set(mini_test_targets mini_tests ${plugins} PARENT_SCOPE)
