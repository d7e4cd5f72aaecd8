find_package(Protobuf REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

function(add_server_part name optimisation)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(tfgraft_server_${name} OBJECT ${sources})
  target_link_libraries(tfgraft_server_${name} PRIVATE ${fmt_library})
  target_compile_options(tfgraft_server_${name} PRIVATE $<$<NOT:$<BOOL:${TFGRAFT_SANITIZE}>>:${optimisation}>)
  set_target_properties(tfgraft_server_${name} PROPERTIES UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# Only the first part is in the C++ tests. It needs neither protobuf nor gRPC nor Boost.
add_server_part(core -O2 core/*.cpp rest/*.cpp)
if(TFGRAFT_SANITIZE)
  target_compile_options(tfgraft_server_core PRIVATE -fsanitize-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/sanitizer_exemptions.txt)
endif()
add_server_part(protocol -O1 protocol/*.cpp)
add_server_part(host -O1 loading/*.cpp command/*.cpp transport/listener.cpp)
add_server_part(grpc -O1 transport/grpc_server.cpp)
add_server_part(http -O1 transport/http_server.cpp)
set_target_properties(tfgraft_server_grpc tfgraft_server_http PROPERTIES UNITY_BUILD OFF)
target_compile_definitions(tfgraft_server_host PRIVATE TFGRAFT_VERSION="${PROJECT_VERSION}")

protobuf_generate_cpp(messages_source messages_header protocol/serving.proto)
target_sources(tfgraft_server_protocol PRIVATE ${messages_source})
set_source_files_properties(${messages_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tfgraft_server_protocol PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# TensorFlow has its own protobuf, gRPC, Abseil and TLS, and crashes if it finds others among a process's shared symbols.
set(archives)
foreach(name grpc++ grpc gpr upb address_sorting cares re2 ssl crypto protobuf z)
  find_library(TFGRAFT_ARCHIVE_${name} lib${name}.a REQUIRED)
  list(APPEND archives ${TFGRAFT_ARCHIVE_${name}})
endforeach()
find_library(TFGRAFT_ARCHIVE_absl libabsl_base.a REQUIRED)
cmake_path(REPLACE_FILENAME TFGRAFT_ARCHIVE_absl libabsl_*.a OUTPUT_VARIABLE pattern)
file(GLOB abseil ${pattern})

# What the executable and the fuzzer of requests share.
add_library(tfgraft_server_apis INTERFACE)
target_sources(tfgraft_server_apis INTERFACE
  $<TARGET_OBJECTS:tfgraft_server_core> $<TARGET_OBJECTS:tfgraft_server_protocol> $<TARGET_OBJECTS:tfgraft_support>)
target_link_libraries(tfgraft_server_apis INTERFACE tfgraft_runtime -Wl,--start-group ${archives} ${abseil} -Wl,--end-group
                      ${fmt_library} ${ISAL_LIBRARY} ${CMAKE_DL_LIBS} rt)
target_link_options(tfgraft_server_apis INTERFACE -pthread LINKER:--exclude-libs,ALL)

add_executable(tfgraft_serve $<TARGET_OBJECTS:tfgraft_server_host> $<TARGET_OBJECTS:tfgraft_server_grpc>
               $<TARGET_OBJECTS:tfgraft_server_http>)
target_link_libraries(tfgraft_serve PRIVATE tfgraft_server_apis)
if(TFGRAFT_MANYLINUX)
  target_sources(tfgraft_serve PRIVATE old_glibc.c)
endif()
set_target_properties(tfgraft_serve PROPERTIES OUTPUT_NAME tfgraft-serve LINKER_LANGUAGE CXX
  RUNTIME_OUTPUT_DIRECTORY ${TFGRAFT_PACKAGE_DIR}/bin)
install(TARGETS tfgraft_serve RUNTIME DESTINATION tfgraft/bin)
