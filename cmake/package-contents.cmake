# Run by cpack, once for each kind of package.
unset(CPACK_COMPONENTS_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS ${CPACK_MINI_BUILD} minitrain Unspecified /)
if(NOT CPACK_GENERATOR STREQUAL DEB)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${CPACK_MINI_BUILD} minitrain bundle /)
  return()
endif()

# The packages that these files link. CPack's own search would make MPI's a requirement too.
function(packages_for result)
  set(folder ${CPACK_MINI_BUILD}/shlibdeps)
  file(WRITE ${folder}/debian/control "")
  execute_process(COMMAND dpkg-shlibdeps -O --ignore-missing-info --warnings=0 -xminitrain ${ARGN}
    WORKING_DIRECTORY ${folder} OUTPUT_VARIABLE found ERROR_VARIABLE problem RESULT_VARIABLE failed
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(failed)
    message(FATAL_ERROR "dpkg-shlibdeps, from dpkg-dev, failed (${failed}). `cpack -G TGZ` does without it.\n${problem}")
  endif()
  string(REPLACE "shlibs:Depends=" "" found "${found}")
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

packages_for(CPACK_DEBIAN_PACKAGE_DEPENDS ${CPACK_MINI_BUILD}/lib/libminitrain.so ${CPACK_MINI_TOOLS})
if(EXISTS ${CPACK_MINI_BUILD}/lib/libminitrain_mpi.so)
  packages_for(for_mpi ${CPACK_MINI_BUILD}/lib/libminitrain_mpi.so)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin, ${for_mpi}")
endif()
