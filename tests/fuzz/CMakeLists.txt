if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang OR mini_has_cuda)
  message(FATAL_ERROR "MINI_FUZZ needs clang and -DMINI_CUDA=OFF; scripts/fuzz sets both")
endif()
target_compile_options(minitrain PRIVATE -fsanitize=fuzzer-no-link)
set_source_files_properties(${PROJECT_SOURCE_DIR}/core/import/given.cpp DIRECTORY ${PROJECT_SOURCE_DIR}
  PROPERTIES COMPILE_DEFINITIONS MINI_FUZZED)
target_compile_options(mini_tools PRIVATE -fsanitize=fuzzer-no-link)

# No kernel runs here, and optimising them under the sanitizers would be most of the build.
file(GLOB dense_sources ${PROJECT_SOURCE_DIR}/core/device/cpu/*.cpp)
set_source_files_properties(${layer_sources} TARGET_DIRECTORY minitrain PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(${dense_sources} TARGET_DIRECTORY minitrain
  PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=all")

add_executable(mini_fuzz targets.cpp)
target_link_libraries(mini_fuzz PRIVATE mini_tools)
target_compile_options(mini_fuzz PRIVATE -fsanitize=fuzzer)
target_link_options(mini_fuzz PRIVATE -fsanitize=fuzzer)
