# mini_add_plugin(NAME [HOST_ONLY] SOURCE...) builds libNAME.so for --plugin.
# Where minitrain has GPU support, nvcc compiles the sources, so that their kernels run on both
# devices. With HOST_ONLY the layers always run on the CPU, between copies.
function(mini_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 plugin HOST_ONLY "" "")
  add_library(${name} SHARED ${plugin_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE minitrain::minitrain)
  get_target_property(has_cuda minitrain::minitrain MINI_HAS_CUDA)
  if(has_cuda AND NOT plugin_HOST_ONLY)
    set_source_files_properties(${plugin_UNPARSED_ARGUMENTS} PROPERTIES LANGUAGE CUDA)
    set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
  endif()
endfunction()
