# Run at install time: copies beside `library` the libraries that it needs, with their notices, and
# those of `tests`, which is set where the tests are installed too. NVIDIA's and MPI's come from the
# machine that runs it, and so do the C and C++ runtimes, which that machine's driver also loads.
find_program(patchelf patchelf REQUIRED)
set(prefix $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
set(notices ${prefix}/share/doc/minitrain/licenses/bundled)

# Debian's notice, the common licences that it cites, and the version whose source to ask for.
function(add_notice path)
  get_filename_component(name ${path} NAME)
  string(REGEX REPLACE "^/usr" "" below_usr ${path})  # dpkg may know it by either path
  execute_process(COMMAND dpkg-query --search ${path} ${below_usr} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^([^:, ]+)(:[a-z0-9]+)?" owner "${owner}")
  set(notice /usr/share/doc/${CMAKE_MATCH_1}/copyright)
  if(NOT owner OR NOT EXISTS ${notice})
    message(WARNING "Found no licence notice for ${path}: add it to ${notices} before you distribute this copy.")
    return()
  endif()
  file(COPY_FILE ${notice} ${notices}/${CMAKE_MATCH_1}.txt)
  execute_process(COMMAND dpkg-query --show [[--showformat=${source:Package} ${source:Version}]] ${owner}
    OUTPUT_VARIABLE source)
  file(APPEND ${notices}/SOURCES.txt "${name}: ${source}\n")
  file(READ ${notice} text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" cited "${text}")
  foreach(licence ${cited})
    get_filename_component(title ${licence} NAME)
    if(EXISTS ${licence})
      file(COPY_FILE ${licence} ${notices}/${title})
    endif()
  endforeach()
endfunction()

set(CMAKE_GET_RUNTIME_DEPENDENCIES_PLATFORM linux+elf)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${library} EXECUTABLES ${tests} RESOLVED_DEPENDENCIES_VAR needed
  CONFLICTING_DEPENDENCIES_PREFIX conflicting
  PRE_EXCLUDE_REGEXES "^lib(minitrain|cuda|cudart|cudnn|cublas|nccl|nv|mpi)" "^ld-linux"
    "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so")
foreach(name ${conflicting_FILENAMES})  # one file that two paths lead to
  list(GET conflicting_${name} 0 path)
  list(APPEND needed ${path})
endforeach()
file(MAKE_DIRECTORY ${prefix}/lib)
file(WRITE ${notices}/SOURCES.txt "Each library in lib/, and the distribution's source package that it was built from.\n\n")
foreach(path ${needed})
  get_filename_component(name ${path} NAME)
  get_filename_component(real ${path} REALPATH)
  file(COPY_FILE ${real} ${prefix}/lib/${name})
  execute_process(COMMAND ${patchelf} --set-rpath $ORIGIN ${prefix}/lib/${name} COMMAND_ERROR_IS_FATAL ANY)
  add_notice(${real})
endforeach()
