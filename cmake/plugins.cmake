# mini_add_plugin(NAME [HOST_ONLY] SOURCE...) builds libNAME.so for --plugin.
# Where minitrain has GPU support, nvcc compiles the sources, so that their kernels run on both
# devices. With HOST_ONLY the layers always run on the CPU, between copies.
#
# A macro, since CMake enables a language only in a directory's own scope.
macro(mini_add_plugin name)
  cmake_parse_arguments(mini_plugin HOST_ONLY "" "" ${ARGN})
  get_target_property(mini_plugin_has_cuda minitrain::minitrain MINI_HAS_CUDA)
  if(mini_plugin_has_cuda AND NOT mini_plugin_HOST_ONLY)
    if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      get_target_property(CMAKE_CUDA_ARCHITECTURES minitrain::minitrain MINI_CUDA_ARCHITECTURES)
    endif()
    if(NOT CMAKE_CUDA_COMPILER_LOADED)
      enable_language(CUDA)
    endif()
    set_source_files_properties(${mini_plugin_UNPARSED_ARGUMENTS} PROPERTIES LANGUAGE CUDA)
  endif()
  add_library(${name} SHARED ${mini_plugin_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE minitrain::minitrain minitrain::kernels)
  # A program that links it calls nothing in it, so the linker would drop it with its layers.
  target_link_options(${name} INTERFACE LINKER:--no-as-needed)
  target_compile_options(${name} PRIVATE $<$<CONFIG:>:-O3>)  # kernels, even with no build type
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)  # for compute-sanitizer
  set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
endmacro()
