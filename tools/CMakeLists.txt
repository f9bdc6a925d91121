file(GLOB shared_sources CONFIGURE_DEPENDS common/*.cpp convert/*.cpp import/*.cpp predict/*.cpp)
add_library(mini_tools STATIC ${shared_sources})
target_link_libraries(mini_tools PUBLIC mini_sources minitrain fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11 ZLIB::ZLIB)
target_compile_definitions(mini_tools PUBLIC MINI_VERSION="${PROJECT_VERSION}" MINI_CPU_ARCH="${MINI_CPU_ARCH}")

add_library(mini_main OBJECT main.cpp)
target_link_libraries(mini_main PRIVATE mini_tools)

# Each tool is an object of its own, since the Python package links them all.
file(GLOB bodies CONFIGURE_DEPENDS mini_*.cpp)
foreach(body ${bodies})
  get_filename_component(tool ${body} NAME_WE)
  add_library(${tool}_body OBJECT ${body})
  target_link_libraries(${tool}_body PUBLIC mini_tools)
  target_compile_options(${tool}_body PRIVATE -O1)  # slow to compile, and cold
  add_executable(${tool})
  target_link_libraries(${tool} PRIVATE ${tool}_body mini_main)
  list(APPEND tools ${tool})
endforeach()
set(mini_tools ${tools} PARENT_SCOPE)
