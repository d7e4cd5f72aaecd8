add_library(tfgraft_kernels OBJECT dispatch.cpp)
set_target_properties(tfgraft_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
set(kernel_objects $<TARGET_OBJECTS:tfgraft_kernels>)

file(GLOB sources CONFIGURE_DEPENDS isa/*.cpp)
# On x86, g++ does not interleave independent chains of instructions unless it is asked to. That would make the
# kernels that fill the registers spill.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(isa/activations.cpp isa/attention.cpp isa/cell_gates.cpp isa/elementwise.cpp
    isa/reductions.cpp PROPERTIES COMPILE_OPTIONS -fschedule-insns)
endif()

function(add_isa name sources)
  add_library(tfgraft_kernels_${name} OBJECT ${sources})
  target_compile_definitions(tfgraft_kernels_${name} PRIVATE TFGRAFT_ISA=${name} TFGRAFT_ISA_NAME="${name}")
  target_compile_options(tfgraft_kernels_${name} PRIVATE ${ARGN} -fno-math-errno $<$<NOT:$<BOOL:${TFGRAFT_SANITIZE}>>:-O3>)
  set_target_properties(tfgraft_kernels_${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden UNITY_BUILD ${TFGRAFT_UNITY})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:tfgraft_kernels_${name}> PARENT_SCOPE)
endfunction()

add_isa(baseline "${sources}")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  add_isa(avx2 "${sources}" -mavx2 -mfma -mf16c)
  add_isa(avx512 "${sources}" ${avx512})
  add_isa(vnni "isa/integer_products.cpp;isa/int16_products.cpp" ${avx512} -mavx512vnni)
  add_isa(bf16 bfloat16_products.cpp ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_isa(dotprod isa/integer_products.cpp -march=armv8.2-a+dotprod)
endif()
set(kernel_objects ${kernel_objects} PARENT_SCOPE)
