# The package minitrain. In a wheel its folder is the install prefix; in a build it is build/python.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/minitrain)
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
list(TRANSFORM mini_tools APPEND _body OUTPUT_VARIABLE bodies)
target_link_libraries(_core PRIVATE ${bodies})
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
  file(GLOB notice ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)  # it is linked in
  install(FILES ${notice} DESTINATION share/doc/minitrain/licenses RENAME nanobind.txt)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS minitrain/*.py*)
  foreach(path ${modules} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib ${mini_include_folder} ${PROJECT_BINARY_DIR}/share)
    get_filename_component(name ${path} NAME)
    file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
