cmake_minimum_required(VERSION 3.22)
project(custom_pass CXX)

find_package(tfgraft REQUIRED)
add_executable(custom_pass custom_pass.cpp)
target_link_libraries(custom_pass PRIVATE tfgraft::tfgraft)
