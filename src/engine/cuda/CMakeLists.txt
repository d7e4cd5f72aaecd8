# The CUDA device. It builds without CUDA: the driver and NVRTC are opened at run time, and the kernels are embedded as text.
include(embed_files.cmake)
file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*)
embed_files(kernel_files.inc ${kernel_files})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tfgraft_cuda OBJECT ${sources})
target_include_directories(tfgraft_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tfgraft_cuda PUBLIC ${CMAKE_DL_LIBS})
set_target_properties(tfgraft_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
  UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
