add_library(tfgraft_program OBJECT narrow_weights.cpp native_program.cpp)
set_target_properties(tfgraft_program PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
# Lookups widen their rows here, in loops that should be vectorised.
target_compile_options(tfgraft_program PRIVATE $<$<NOT:$<BOOL:${TFGRAFT_SANITIZE}>>:-O3>)
