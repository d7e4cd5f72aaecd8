find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Protobuf REQUIRED)
find_library(LEVELDB_LIBRARY leveldb REQUIRED)
find_library(METIS_LIBRARY metis REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

# Each folder may include only itself and those before it. scripts/check_layers.py reads this list.
set(layers support ir ops formats analysis rewrite passes interface export check offload backends precision tuning
    partition workflows editing)
set(public_libraries absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::strings ${fmt_library}
    nlohmann_json::nlohmann_json)

add_library(tfgraft STATIC tfgraft.cpp ${runtime_objects})
target_include_directories(tfgraft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src> $<INSTALL_INTERFACE:include>)
target_compile_features(tfgraft PUBLIC cxx_std_20)
target_compile_definitions(tfgraft PUBLIC TFGRAFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(tfgraft PUBLIC ${public_libraries}
                      PRIVATE protobuf::libprotobuf ${LEVELDB_LIBRARY} ${ISAL_LIBRARY} ${METIS_LIBRARY} ${engine_libraries}
                              ${CMAKE_DL_LIBS})

foreach(layer IN LISTS layers)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp ${layer}/*/*.cpp ${layer}/native/*/*.cpp)
  add_library(tfgraft_${layer} OBJECT ${sources})
  target_link_libraries(tfgraft_${layer} PRIVATE ${public_libraries})
  set_target_properties(tfgraft_${layer} PROPERTIES UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_sources(tfgraft PRIVATE $<TARGET_OBJECTS:tfgraft_${layer}>)
endforeach()

target_link_libraries(tfgraft_ir PRIVATE Eigen3::Eigen)
protobuf_generate_cpp(schema_source schema_header formats/schema.proto)
target_sources(tfgraft_formats PRIVATE ${schema_source})
set_source_files_properties(${schema_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tfgraft_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(TFGRAFT_OPENVINO)
  add_subdirectory(backends/openvino/worker)
endif()

# For find_package(tfgraft): tfgraft.h, and the layers that it draws on. The wheel leaves this component out.
set(development COMPONENT development EXCLUDE_FROM_ALL)
install(FILES tfgraft.h DESTINATION include/tfgraft ${development})
install(DIRECTORY support ir ops analysis rewrite passes interface DESTINATION include/tfgraft ${development}
        FILES_MATCHING PATTERN *.h PATTERN op_names.inc)
install(TARGETS tfgraft EXPORT tfgraft ARCHIVE DESTINATION lib ${development})
install(EXPORT tfgraft NAMESPACE tfgraft:: FILE tfgraftTargets.cmake DESTINATION lib/cmake/tfgraft ${development})
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tfgraftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES tfgraftConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/tfgraftConfigVersion.cmake
        DESTINATION lib/cmake/tfgraft ${development})
