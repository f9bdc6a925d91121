file(GLOB shared_sources CONFIGURE_DEPENDS common/*.cpp convert/*.cpp predict/*.cpp)
add_library(mini_tools STATIC ${shared_sources})
target_link_libraries(mini_tools PUBLIC mini_sources minitrain fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11 ZLIB::ZLIB)
target_compile_definitions(mini_tools PUBLIC MINI_VERSION="${PROJECT_VERSION}" MINI_CPU_ARCH="${MINI_CPU_ARCH}")

file(GLOB mains CONFIGURE_DEPENDS mini_*.cpp)
foreach(main ${mains})
  get_filename_component(tool ${main} NAME_WE)
  add_executable(${tool} ${main})
  target_link_libraries(${tool} PRIVATE mini_tools)
  target_compile_options(${tool} PRIVATE -O1)  # slow to compile, and cold
  list(APPEND tools ${tool})
endforeach()
set(mini_tools ${tools} PARENT_SCOPE)
