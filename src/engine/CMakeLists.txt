# The engine links alone: it needs no TensorFlow, no protobuf and nothing of the compiler.
set(engine_objects $<TARGET_OBJECTS:tfgraft_program> ${kernel_objects})

function(add_engine_part name optimisation)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(tfgraft_${name} OBJECT ${sources})
  target_link_libraries(tfgraft_${name} PRIVATE ${engine_libraries})
  target_compile_options(tfgraft_${name} PRIVATE $<$<NOT:$<BOOL:${TFGRAFT_SANITIZE}>>:${optimisation}>)
  set_target_properties(tfgraft_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
    UNITY_BUILD ${TFGRAFT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  set(engine_objects ${engine_objects} $<TARGET_OBJECTS:tfgraft_${name}> PARENT_SCOPE)
endfunction()

add_engine_part(planner -O2 plan/*.cpp run/*.cpp)
add_engine_part(cpu -O3 cpu/*.cpp system/*.cpp)
add_engine_part(host_flow -O2 host/host_op.cpp host/host_tensor.cpp host/flow/*.cpp staged/*.cpp)
add_engine_part(host_data -O2 host/tensors.cpp host/rows.cpp host/data/*.cpp)
add_engine_part(host_readers -O2 host/readers/*.cpp)
add_engine_part(host_numbers -O3 host/broadcasting.cpp host/numbers/*.cpp)
add_subdirectory(cuda)
list(APPEND engine_objects $<TARGET_OBJECTS:tfgraft_cuda>)
add_library(tfgraft_engine STATIC EXCLUDE_FROM_ALL ${engine_objects})
target_link_libraries(tfgraft_engine PUBLIC ${engine_libraries})
set_target_properties(tfgraft_engine PROPERTIES LINKER_LANGUAGE CXX)
# The plugin and the compiler's library each hold these.
set(engine_objects ${engine_objects} PARENT_SCOPE)
