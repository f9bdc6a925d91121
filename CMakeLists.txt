cmake_minimum_required(VERSION 3.22)
project(minitrain VERSION 0.1.0 LANGUAGES C CXX)

set(MINI_CUDA AUTO CACHE STRING "GPU support: ON, OFF, or AUTO for wherever nvcc and cuDNN are found")
set(MINI_SANITIZE "" CACHE STRING "Sanitizers for the CPU code, such as address,undefined")
option(MINI_LOCAL_GPU "Build for this machine's GPUs alone, which is quicker" OFF)
option(MINI_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MINI_PYTHON "Build the Python package, which needs nanobind" OFF)
option(MINI_FUZZ "Build the libFuzzer targets, which need clang" OFF)
option(MINI_WERROR "Treat warnings as errors" OFF)
option(MINI_RELOCATABLE "Install the tests and the non-NVIDIA libraries too" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")  # inside a project that sets no build type
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
if(SKBUILD)  # NVIDIA's wheels lie beside ours
  foreach(folder cu13 cuda_runtime cuda_nvrtc cublas cudnn nccl)
    list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN/../../nvidia/${folder}/lib")
  endforeach()
endif()

include(third_party/dependencies.cmake)
include(cmake/flags.cmake)
include(cmake/plugins.cmake)
include(cmake/headers.cmake)

# The flags that make kernels fast. Plugins get them, and other programs only if they ask.
add_library(mini_kernels INTERFACE)
add_library(minitrain::kernels ALIAS mini_kernels)
set_target_properties(mini_kernels PROPERTIES EXPORT_NAME kernels)
target_compile_options(mini_kernels INTERFACE ${mini_code_flags})
target_link_options(mini_kernels INTERFACE ${OpenMP_CXX_FLAGS})

# For our own code, which sees the private headers too.
add_library(mini_sources INTERFACE)
target_include_directories(mini_sources INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/layers)
target_compile_options(mini_sources INTERFACE ${mini_warning_flags})
target_link_libraries(mini_sources INTERFACE mini_kernels)

add_subdirectory(proto)

# One shared library, so that tools and plugins see one registry and one CUDA runtime.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.cpp)
file(GLOB_RECURSE layer_sources CONFIGURE_DEPENDS layers/*.cpp)
if(mini_has_cuda)
  include(cmake/layer_units.cmake)
endif()
list(FILTER core_sources EXCLUDE REGEX "cpu_check.cpp|gemm_avx512.cpp|core/ranks/mpi/")

add_library(mini_cpu_check OBJECT core/base/cpu_check.cpp)
target_compile_definitions(mini_cpu_check PRIVATE
  MINI_CPU_ARCH="${MINI_CPU_ARCH}" MINI_CPU_FEATURES="${mini_cpu_features}")

# Linked last, so that an inline function which it shares with other files is taken from them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(core/device/cpu/gemm_avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512dq;-mavx512vl;-mfma;-Wno-maybe-uninitialized;-Wno-uninitialized")
endif()

add_library(minitrain SHARED ${core_sources} ${layer_sources} core/device/cpu/gemm_avx512.cpp)
add_library(minitrain::minitrain ALIAS minitrain)
target_compile_features(minitrain PUBLIC cxx_std_20)
target_include_directories(minitrain INTERFACE $<BUILD_INTERFACE:${mini_include_folder}> $<INSTALL_INTERFACE:include>)
target_compile_options(minitrain PUBLIC ${mini_needed_flags} PRIVATE ${mini_tuning_flags})
set_source_files_properties(${layer_sources} cuda/grouped.cu cuda/kernels.cu PROPERTIES COMPILE_DEFINITIONS MINI_BUILT_IN=true)
set_source_files_properties(core/train/fingerprint.cpp core/train/run_report.cpp
  PROPERTIES COMPILE_DEFINITIONS MINI_VERSION="${PROJECT_VERSION}")
set_source_files_properties(core/formats/leveldb_env.cpp PROPERTIES COMPILE_OPTIONS -fno-rtti)  # as LevelDB is built
target_link_options(minitrain PUBLIC ${mini_sanitizers})
target_link_libraries(minitrain PRIVATE mini_sources mini_cpu_check mini_proto mini_dependencies ${CMAKE_DL_LIBS})
set_target_properties(minitrain PROPERTIES
  MINI_HAS_CUDA ${mini_has_cuda} MINI_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}"
  EXPORT_PROPERTIES "MINI_HAS_CUDA;MINI_CUDA_ARCHITECTURES")

if(mini_has_cuda)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu)
  target_sources(minitrain PRIVATE ${cuda_sources})
  set_source_files_properties(${layer_sources} PROPERTIES LANGUAGE CUDA)
  set_source_files_properties(cuda/cudnn.cpp PROPERTIES COMPILE_OPTIONS -O1)  # slow to compile, and cold
  target_link_libraries(minitrain PRIVATE mini_cuda_dependencies)

  # These are compiled at run time, so the library holds their text.
  foreach(name formula_memory.cuh formula_loops.cuh)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/${name})
    file(READ cuda/${name} text)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/texts/${name}.inc CONTENT "R\"cuda(@text@)cuda\"" @ONLY)
  endforeach()
  set_source_files_properties(cuda/formula_source.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/texts)
endif()

include(third_party/ranks.cmake)
add_subdirectory(tools)
foreach(tool ${mini_tools})
  add_executable(minitrain::${tool} ALIAS ${tool})
endforeach()
if(MINI_PYTHON)
  add_subdirectory(python)
endif()
if(MINI_TESTS)
  enable_testing()
  add_subdirectory(models/focal_loss)
  add_subdirectory(models/ported)
  add_subdirectory(models/program)
  add_subdirectory(tests)
endif()
if(MINI_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/install.cmake)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/packages.cmake)
endif()
