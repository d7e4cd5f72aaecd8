# The CUDA device's tests, and the emulator that stands in for the driver and NVRTC. Its fibers are written for x86-64.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()
find_package(GTest REQUIRED)
include(${PROJECT_SOURCE_DIR}/src/engine/cuda/embed_files.cmake)

file(GLOB emulated_headers emulator/*.cuh emulator/machine.h)
embed_files(emulator_files.inc ${emulated_headers})
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
add_library(tfgraft_cuda_emulator SHARED EXCLUDE_FROM_ALL ${emulator_sources})
target_include_directories(tfgraft_cuda_emulator PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Sanitizers cannot follow its fibers. The device's host code is still built with them.
target_compile_options(tfgraft_cuda_emulator PRIVATE -O2 -mavx2 -mf16c -fno-sanitize=all)
target_link_options(tfgraft_cuda_emulator PRIVATE -fno-sanitize=all)
target_link_libraries(tfgraft_cuda_emulator PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(tfgraft_cuda_emulator PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD ${TFGRAFT_UNITY})

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tfgraft_cuda_tests EXCLUDE_FROM_ALL ${test_sources} ../cpp/program_text.cpp ../cpp/reference_device.cpp)
add_dependencies(tfgraft_cuda_tests tfgraft_cuda_emulator)
target_include_directories(tfgraft_cuda_tests PRIVATE ../cpp)
target_compile_options(tfgraft_cuda_tests PRIVATE -O0 -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
target_link_libraries(tfgraft_cuda_tests PRIVATE tfgraft_engine GTest::gtest GTest::gmock ${CMAKE_DL_LIBS})
set_target_properties(tfgraft_cuda_tests PROPERTIES UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
set_target_properties(tfgraft_cuda_tests tfgraft_cuda_emulator PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
