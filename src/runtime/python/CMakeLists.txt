find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(tfgraft_python NOMINSIZE NB_DOMAIN tfgraft module.cpp)
target_link_libraries(tfgraft_python PRIVATE tfgraft_c_api)
target_link_options(tfgraft_python PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
set_target_properties(tfgraft_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH $ORIGIN/lib
  BUILD_WITH_INSTALL_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${TFGRAFT_RUNTIME_PACKAGE_DIR})
install(TARGETS tfgraft_python LIBRARY DESTINATION tfgraft_runtime)

# The extension holds nanobind, and the hash map that it brings, whose licence is the first comment of its header.
set(licenses ${TFGRAFT_RUNTIME_PACKAGE_DIR}/licenses)
file(GLOB nanobind_license ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
if(nanobind_license)
  configure_file(${nanobind_license} ${licenses}/nanobind.txt COPYONLY)
endif()
file(READ ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "*/" end)
string(SUBSTRING "${header}" 0 ${end} comment)
file(WRITE ${licenses}/robin-map.txt "${comment}*/\n")
