# nvcc spends ten seconds on mini.h for each file, so it compiles each folder of layers as one. The
# files of a folder must therefore not define the same name twice. This replaces layer_sources.
set(units "")
foreach(source ${layer_sources})
  get_filename_component(folder ${source} DIRECTORY)
  get_filename_component(folder ${folder} NAME)
  list(APPEND units ${folder})
  string(APPEND unit_${folder} "#include \"${source}\"\n")
endforeach()
list(REMOVE_DUPLICATES units)

set(layer_sources "")
foreach(folder ${units})
  set(unit ${PROJECT_BINARY_DIR}/layers/${folder}.cu)
  file(CONFIGURE OUTPUT ${unit} CONTENT "${unit_${folder}}" @ONLY)
  list(APPEND layer_sources ${unit})
endforeach()
