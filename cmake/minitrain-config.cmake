# Gives minitrain::minitrain, minitrain::kernels, the tools as minitrain::mini_train and so on, and mini_add_plugin().
include(${CMAKE_CURRENT_LIST_DIR}/minitrain-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/plugins.cmake)
