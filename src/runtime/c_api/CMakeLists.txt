# The package tfgraft_runtime is laid out as a prefix, with lib/ and include/, so C programs can build against it too.
set(prefix ${TFGRAFT_RUNTIME_PACKAGE_DIR})

add_library(tfgraft_c_api SHARED c_api.cpp)
target_link_libraries(tfgraft_c_api PRIVATE tfgraft_runtime)
# The pool's threads outlive any dlclose.
target_link_options(tfgraft_c_api PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,nodelete LINKER:--gc-sections
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A wheel holds no links, so the file has its soname.
set_target_properties(tfgraft_c_api PROPERTIES OUTPUT_NAME tfgraft_runtime SUFFIX .so.1 CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${prefix}/lib)

configure_file(tfgraft_runtime.h ${prefix}/include/tfgraft_runtime.h COPYONLY)
configure_file(tfgraft_runtime.pc ${prefix}/lib/pkgconfig/tfgraft_runtime.pc @ONLY)
configure_file(tfgraft_runtimeConfig.cmake ${prefix}/lib/cmake/tfgraft_runtime/tfgraft_runtimeConfig.cmake COPYONLY)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${prefix}/lib/cmake/tfgraft_runtime/tfgraft_runtimeConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)

# `cmake --install --component runtime` fills a prefix of the user's.
install(DIRECTORY ${prefix}/lib ${prefix}/include DESTINATION . USE_SOURCE_PERMISSIONS COMPONENT runtime EXCLUDE_FROM_ALL)
# The library goes as a target, since only those are stripped.
install(DIRECTORY ${prefix}/lib ${prefix}/include DESTINATION tfgraft_runtime PATTERN *.so.1 EXCLUDE)
install(TARGETS tfgraft_c_api LIBRARY DESTINATION tfgraft_runtime/lib)
