# Builds on its own against an installed minitrain, and as part of minitrain's tests.
if(NOT TARGET minitrain::minitrain)
  cmake_minimum_required(VERSION 3.22)
  project(program CXX)
  find_package(minitrain REQUIRED)
endif()

add_executable(example_program program.cpp)
target_link_libraries(example_program PRIVATE minitrain::minitrain)
