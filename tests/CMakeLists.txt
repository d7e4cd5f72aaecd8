find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(tfgraft_fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz/targets.cpp fuzz/readers.cpp)
target_link_libraries(tfgraft_fuzz_targets PUBLIC tfgraft tfgraft_runtime)
target_compile_definitions(tfgraft_fuzz_targets PUBLIC TFGRAFT_FUZZ_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fuzz")

function(add_test_objects name sources)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN} GTest::gtest_main GTest::gmock rapidcheck)
  # Assertions name their files, and a full path would keep another clone from finding the objects in ccache.
  target_compile_options(${name} PRIVATE -O0 -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 4)
endfunction()

# The tests of the kernels and the engine are an executable of their own too: CI runs them on the optimised code, and
# runs all the tests under ASan.
file(GLOB_RECURSE other_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cpp/*.cpp)
set(engine_sources ${other_sources})
list(FILTER engine_sources INCLUDE REGEX "engine|native|kernels|activation|concurrency|program_text|reference_device")
list(REMOVE_ITEM other_sources ${engine_sources})
if(TFGRAFT_OPENVINO)
  target_link_libraries(tfgraft_fuzz_targets PUBLIC tfgraft_runtime_openvino)
  # The runtime opens OpenVINO by its name alone.
  target_link_options(tfgraft_fuzz_targets PUBLIC LINKER:-rpath,$<TARGET_FILE_DIR:openvino::runtime::c>)
else()
  list(FILTER other_sources EXCLUDE REGEX "/openvino_[^/]*$")
endif()
add_test_objects(tfgraft_engine_test_objects "${engine_sources}" tfgraft tfgraft_runtime)
add_test_objects(tfgraft_other_test_objects "${other_sources}" tfgraft_fuzz_targets)

add_executable(tfgraft_engine_tests EXCLUDE_FROM_ALL)
target_link_libraries(tfgraft_engine_tests PRIVATE tfgraft_engine_test_objects)
add_executable(tfgraft_tests EXCLUDE_FROM_ALL)
target_link_libraries(tfgraft_tests PRIVATE tfgraft_engine_test_objects tfgraft_other_test_objects tfgraft_fuzz_targets)
add_subdirectory(server)

if(TFGRAFT_SANITIZE STREQUAL threads)
  add_executable(tfgraft_concurrency_tests EXCLUDE_FROM_ALL cpp/concurrency_test.cpp)
  target_link_libraries(tfgraft_concurrency_tests PRIVATE tfgraft_runtime GTest::gtest_main)
  # This also shows that the engine links alone.
  add_executable(tfgraft_device_tests EXCLUDE_FROM_ALL cpp/engine_test.cpp cpp/program_text.cpp cpp/reference_device.cpp)
  target_link_libraries(tfgraft_device_tests PRIVATE tfgraft_engine GTest::gtest_main GTest::gmock)
  set_target_properties(tfgraft_device_tests PROPERTIES UNITY_BUILD ${TFGRAFT_UNITY})
elseif(TFGRAFT_SANITIZE)
  add_executable(tfgraft_fuzz EXCLUDE_FROM_ALL fuzz/main.cpp fuzz/mutator.cpp)
  target_include_directories(tfgraft_fuzz PRIVATE ${PROJECT_BINARY_DIR}/src/tfgraft)
  target_link_libraries(tfgraft_fuzz PRIVATE tfgraft_fuzz_targets tfgraft_runtime -fsanitize=fuzzer)
endif()
add_subdirectory(cuda)
