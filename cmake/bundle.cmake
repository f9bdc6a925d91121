# Run at install time: copies the libraries that `library` needs beside it. NVIDIA's come from the
# machine that runs it, and so do the C and C++ runtimes, which that machine's driver also loads.
set(CMAKE_GET_RUNTIME_DEPENDENCIES_PLATFORM linux+elf)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${library} RESOLVED_DEPENDENCIES_VAR needed
  CONFLICTING_DEPENDENCIES_PREFIX conflicting
  PRE_EXCLUDE_REGEXES "^lib(cuda|cudart|cudnn|cublas|nv)" "^ld-linux"
    "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so")
foreach(name ${conflicting_FILENAMES})  # one file that two paths lead to
  list(GET conflicting_${name} 0 path)
  list(APPEND needed ${path})
endforeach()
foreach(path ${needed})
  get_filename_component(name ${path} NAME)
  get_filename_component(real ${path} REALPATH)
  set(copy $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/${name})
  file(COPY_FILE ${real} ${copy})
  execute_process(COMMAND ${patchelf} --set-rpath $ORIGIN ${copy} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
