install(TARGETS minitrain ${mini_tools} EXPORT minitrain RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY models/ DESTINATION share/minitrain/models)
install(DIRECTORY docs/ DESTINATION share/minitrain/docs)

# mini.h and what it includes. Every other header is private.
set(public_headers
  core/base/bf16.h core/base/error.h core/base/fault.h core/base/portable.h core/base/random.h
  core/base/text.h core/check/layer_check.h core/config/options.h core/cpu/loops.h core/graph/filler.h
  core/graph/kernel.h core/graph/layer.h core/graph/run.h core/graph/setup.h core/graph/slot.h
  core/tensor/format.h core/tensor/pack.h core/tensor/shape.h core/tensor/tensor.h core/tensor/view.h
  cuda/launchers.cuh cuda/status.h layers/api/launch.h layers/mini.h)
foreach(header ${public_headers})
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ${header} DESTINATION include/minitrain/${folder})
endforeach()

# For find_package(minitrain).
configure_file(cmake/minitrain-config.cmake.in minitrain-config.cmake @ONLY)
install(EXPORT minitrain NAMESPACE minitrain:: FILE minitrain-targets.cmake DESTINATION lib/cmake/minitrain)
install(FILES ${PROJECT_BINARY_DIR}/minitrain-config.cmake cmake/plugins.cmake DESTINATION lib/cmake/minitrain)

if(MINI_RELOCATABLE)
  if(MINI_TESTS)
    install(TARGETS ${mini_test_targets} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
  endif()
  find_program(PATCHELF patchelf REQUIRED)
  install(CODE "set(library $<TARGET_FILE:minitrain>)\nset(patchelf ${PATCHELF})")
  install(SCRIPT cmake/bundle.cmake)
endif()
