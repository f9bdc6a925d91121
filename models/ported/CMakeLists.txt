# Builds on its own against an installed minitrain, and as part of minitrain's tests.
if(NOT TARGET minitrain::minitrain)
  cmake_minimum_required(VERSION 3.22)
  project(ported CXX)
  find_package(minitrain REQUIRED)
endif()

mini_add_plugin(ported ported.cpp)
