# What every host is made of: the runners, and a model without TensorFlow.
file(GLOB sources CONFIGURE_DEPENDS *.cpp native/*.cpp standalone/*.cpp)
add_library(tfgraft_runners OBJECT ${sources})
set_target_properties(tfgraft_runners PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
  UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
set(runtime_objects $<TARGET_OBJECTS:tfgraft_runners> ${engine_objects})
add_library(tfgraft_runtime STATIC ${runtime_objects})
target_link_libraries(tfgraft_runtime PUBLIC ${engine_libraries})
set_target_properties(tfgraft_runtime PROPERTIES LINKER_LANGUAGE CXX)
# The compiler's library holds these too.
set(runtime_objects ${runtime_objects} PARENT_SCOPE)

add_subdirectory(c_api)
if(TFGRAFT_PYTHON)
  add_subdirectory(python)
endif()
if(TFGRAFT_OPENVINO)
  add_subdirectory(openvino)
endif()
if(NOT TFGRAFT_RUNTIME_ONLY)
  add_subdirectory(tensorflow)
  add_subdirectory(server)
endif()
