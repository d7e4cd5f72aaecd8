# Gives the target tfgraft::runtime, wherever the folder has been moved to.
if(NOT TARGET tfgraft::runtime)
  get_filename_component(tfgraft_runtime_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(tfgraft::runtime SHARED IMPORTED)
  set_target_properties(tfgraft::runtime PROPERTIES
    IMPORTED_LOCATION "${tfgraft_runtime_PREFIX}/lib/libtfgraft_runtime.so.1"
    IMPORTED_SONAME libtfgraft_runtime.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${tfgraft_runtime_PREFIX}/include")
endif()
