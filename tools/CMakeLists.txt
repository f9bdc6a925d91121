file(GLOB common_sources CONFIGURE_DEPENDS common/*.cpp)
add_library(mini_tools STATIC ${common_sources})
target_link_libraries(mini_tools PUBLIC minitrain fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)
target_compile_definitions(mini_tools PUBLIC MINI_VERSION="${PROJECT_VERSION}" MINI_CPU_ARCH="${MINI_CPU_ARCH}")
target_compile_options(mini_tools PUBLIC ${mini_warning_flags} -O1)  # no tool's own code is hot

file(GLOB mains CONFIGURE_DEPENDS mini_*.cpp)
foreach(main ${mains})
  get_filename_component(tool ${main} NAME_WE)
  add_executable(${tool} ${main})
  target_link_libraries(${tool} PRIVATE mini_tools)
  list(APPEND tools ${tool})
endforeach()
set(mini_tools ${tools} PARENT_SCOPE)
