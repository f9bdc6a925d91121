# mini_code_flags also reach plugins, which compile the launchers themselves. Any program gets
# mini_needed_flags: those without which nvcc cannot read mini.h, and the sanitizers of such a build.

# AVX2 where the building machine has it, and no more: the build may run on another machine.
if(NOT DEFINED MINI_CPU_ARCH)
  set(default "")
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    file(STRINGS /proc/cpuinfo avx2 REGEX "^flags.* avx2" LIMIT_COUNT 1)
    set(default x86-64)
    if(avx2)
      set(default x86-64-v3)
    endif()
  endif()
endif()
set(MINI_CPU_ARCH "${default}" CACHE STRING "The -march of the CPU code")

set(host_flags ${OpenMP_CXX_FLAGS} -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
set(mini_cpu_features " ")
if(MINI_CPU_ARCH)
  list(APPEND host_flags -march=${MINI_CPU_ARCH})
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=${MINI_CPU_ARCH} -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros)
  string(REGEX MATCHALL "__(SSE4_2|POPCNT|AVX[0-9A-Z]*|FMA|BMI2?)__" macros "${macros}")
  list(JOIN macros " " macros)
  string(REPLACE "SSE4_2" "SSE4.2" macros "${macros}")
  string(REPLACE "_" "" macros "${macros}")
  string(TOLOWER " ${macros} " mini_cpu_features)
endif()
string(REPLACE "," ";" mini_sanitizers "${MINI_SANITIZE}")
list(TRANSFORM mini_sanitizers PREPEND -fsanitize=)
if(MINI_SANITIZE)
  list(APPEND mini_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer)
endif()

# Designated initialisers leave out fields on purpose.
set(host_warnings -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND host_warnings -Wno-restrict)  # GCC 12 sees overlaps inside std::string
endif()
set(cuda_warnings "")
if(MINI_WERROR)
  list(APPEND host_warnings -Werror)
  set(cuda_warnings -Werror=all-warnings)
endif()

# GCC copies a pack in halves, and a load of the whole then waits until both have reached the cache.
# A plugin does not get these flags, since another compiler may build it.
set(host_tuning "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12
    AND mini_cpu_features MATCHES " avx2 ")
  set(host_tuning -mmove-max=256 -mstore-max=256)
endif()

function(mini_for_both_compilers result host cuda)
  list(JOIN host "$<COMMA>" joined)
  if(host)
    list(PREPEND cuda -Xcompiler=${joined})
  endif()
  set(${result} "$<$<COMPILE_LANGUAGE:CXX>:${host}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>" PARENT_SCOPE)
endfunction()
mini_for_both_compilers(mini_needed_flags "${mini_sanitizers}" "-std=c++20;--expt-relaxed-constexpr")
mini_for_both_compilers(mini_code_flags "${host_flags}" "")
mini_for_both_compilers(mini_tuning_flags "${host_tuning}" "")
mini_for_both_compilers(mini_warning_flags "${host_warnings}" "${cuda_warnings}")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
