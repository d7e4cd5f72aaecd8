find_package(GTest CONFIG REQUIRED)

set(sources native_kernels_test integer_kernels_test engine_test program_text reference_device)
list(TRANSFORM sources REPLACE ".+" "../cpp/\\0.cpp")
add_executable(engine_tests ${sources})
target_compile_options(engine_tests PRIVATE -O0)
target_link_libraries(engine_tests PRIVATE tfgraft_engine GTest::gtest_main GTest::gmock)
set_target_properties(engine_tests PROPERTIES UNITY_BUILD ${TFGRAFT_UNITY})

add_executable(call call.c)
target_include_directories(call PRIVATE ${TFGRAFT_RUNTIME_PACKAGE_DIR}/include)
target_link_libraries(call PRIVATE tfgraft_c_api)
