# cmake -P tests/includes.cmake: includes point one way, and only cuda/ and above see CUDA's headers.
cmake_minimum_required(VERSION 3.22)

# A folder may include itself, those that follow its name here, and whatever they may.
foreach(rule
    "proto" "base" "tensor;base" "config;tensor;proto" "formats;tensor;proto" "data;config;formats"
    "formula;tensor" "net;data;formula" "plan;net" "ranks;base" "device;plan;ranks" "audit;device" "engine;audit" "model;engine"
    "monitor;formats" "health;model" "train;health;monitor" "export;model" "api;train" "cuda;device"
    "import;net" "layers;cuda;import" "tools;api;export;import" "python;tools;layers")
  list(POP_FRONT rule folder)
  set(reach_${folder} ${folder})
  foreach(below ${rule})
    list(APPEND reach_${folder} ${reach_${below}})
  endforeach()
endforeach()
set(nvidia "^(cuda|cudnn|cublas|curand|cu[a-z]*\\.h|nccl|nv[a-z]|cub/|thrust/|cooperative_groups|driver_types|vector_types)")

function(folder_of path result)
  string(REGEX REPLACE "^mini\\.h$" layers/mini.h path "${path}")
  string(REGEX MATCH "^(core/)?([a-z]+)/" ignored "${path}")
  set(${result} "${CMAKE_MATCH_2}" PARENT_SCOPE)
endfunction()

# Why `file` may not hold this line, or "".
function(objection file line result)
  string(REGEX MATCH "([\"<])([^\">]*)" ignored "${line}")
  set(quote ${CMAKE_MATCH_1})
  set(header ${CMAKE_MATCH_2})
  folder_of(${file} folder)
  folder_of(${header} target)
  set(reach ${reach_${folder}})
  if(file STREQUAL layers/mini.h)
    list(APPEND reach api)
  endif()
  set(why "")
  if(NOT reach)
    set(why "is in a folder that has no place in the order")
  elseif(header MATCHES "\\.\\./" OR (NOT DEFINED reach_${target} AND NOT quote STREQUAL "<"))
    set(why "is not a path from the root into one of the source folders")
  elseif(DEFINED reach_${target} AND NOT target IN_LIST reach)
    set(why "points from ${folder} to ${target}, which is not below it")
  elseif(file MATCHES "^(proto|core)/" AND header MATCHES "${nvidia}")
    set(why "is one of CUDA's headers")
  endif()
  set(${result} "${why}" PARENT_SCOPE)
endfunction()

# The rule itself must refuse these.
foreach(planted "core/api/ \"cuda/status.h\"" "core/api/ <mini.h>" "core/device/ <cuda_runtime.h>"
    "core/engine/ <nvtx3/nvToolsExt.h>" "core/base/ \"core/engine/executor.h\""
    "core/formats/ \"core/config/options.h\"" "core/export/ \"core/train/solver.h\""
    "core/other/ \"core/base/error.h\"" "cuda/ \"layers/mini.h\"" "layers/ \"core/api/embedding.h\""
    "layers/ <tools/common/net_flags.h>" "core/net/ \"core/net/../../cuda/status.h\""
    "tools/ \"tests/support/nets.h\"" "proto/ \"core/base/error.h\"")
  string(REGEX MATCH "^[a-z/]+" file "${planted}")
  objection(${file} "${planted}" why)
  if(NOT why)
    message(SEND_ERROR "the rule lets ${planted} through")
  endif()
endforeach()

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
foreach(folder proto core cuda layers tools python)
  file(GLOB_RECURSE files RELATIVE ${root} ${root}/${folder}/*)
  list(FILTER files INCLUDE REGEX "\\.(h|cpp|cu|cuh|proto)$")
  if(NOT files)
    message(SEND_ERROR "${folder}/ has no sources")
  endif()
  foreach(file ${files})
    file(STRINGS ${root}/${file} lines REGEX "^ *(# *include|import) *[\"<]")
    foreach(line ${lines})
      objection(${file} "${line}" why)
      if(why)
        message(SEND_ERROR "${file}: ${line} ${why}")
      endif()
    endforeach()
  endforeach()
endforeach()
