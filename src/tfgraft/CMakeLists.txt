find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Protobuf REQUIRED)
find_library(LEVELDB_LIBRARY leveldb REQUIRED)
find_library(METIS_LIBRARY metis REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

protobuf_generate_cpp(schema_source schema_header formats/schema.proto)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tfgraft STATIC ${sources} ${schema_source})
target_include_directories(tfgraft PUBLIC ${PROJECT_SOURCE_DIR}/src PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(tfgraft PUBLIC TFGRAFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(tfgraft
  PUBLIC absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::strings fmt::fmt
         nlohmann_json::nlohmann_json
  PRIVATE Eigen3::Eigen protobuf::libprotobuf ${LEVELDB_LIBRARY} ${ISAL_LIBRARY} ${METIS_LIBRARY})
