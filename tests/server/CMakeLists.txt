# The server's parts that need no network are among the C++ tests. They also link alone, for a quick run and for TSan.
add_test_objects(tfgraft_server_test_objects "batcher_test.cpp;repository_test.cpp;rest_test.cpp" tfgraft_runtime ${fmt_library}
                 absl::strings)
target_link_libraries(tfgraft_tests PRIVATE tfgraft_server_test_objects tfgraft_server_core)
add_executable(tfgraft_server_tests EXCLUDE_FROM_ALL)
target_link_libraries(tfgraft_server_tests PRIVATE tfgraft_server_test_objects tfgraft_server_core tfgraft_support)

if(TFGRAFT_SANITIZE AND NOT TFGRAFT_SANITIZE STREQUAL threads)
  add_executable(tfgraft_request_fuzz EXCLUDE_FROM_ALL fuzz.cpp)
  target_link_libraries(tfgraft_request_fuzz PRIVATE tfgraft_server_apis -fsanitize=fuzzer)
endif()
