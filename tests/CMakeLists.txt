find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(tfgraft_tests EXCLUDE_FROM_ALL ${sources})
target_link_libraries(tfgraft_tests PRIVATE tfgraft GTest::gtest_main rapidcheck)
target_compile_options(tfgraft_tests PRIVATE -O0)
