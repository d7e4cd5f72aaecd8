# The wheel may need only glibc 2.28 and its libstdc++, and Debian's shared libraries need later ones. So `./run wheel`
# brings a compiler for that glibc, with the C libraries, and the C++ ones are linked from Debian's static archives.

# That compiler must not see the rest of /usr/include, which describes a later glibc.
set(headers ${PROJECT_BINARY_DIR}/third-party)
file(MAKE_DIRECTORY ${headers})
foreach(name absl boost CLI fmt google grpc grpcpp leveldb nlohmann protozero pugiconfig.hpp pugixml.hpp rapidjson xxhash.h
        zconf.h zlib.h)
  file(CREATE_LINK /usr/include/${name} ${headers}/${name} SYMBOLIC)
endforeach()
# OpenSSL's headers lie in two folders.
file(GLOB openssl_headers /usr/include/openssl/*.h /usr/include/x86_64-linux-gnu/openssl/*.h)
file(COPY ${openssl_headers} DESTINATION ${headers}/openssl)
# Debian's Python.h reaches these through /usr/include.
file(GLOB python_configurations RELATIVE /usr/include /usr/include/x86_64-linux-gnu/python3*)
file(MAKE_DIRECTORY ${headers}/x86_64-linux-gnu)
foreach(name IN LISTS python_configurations)
  file(CREATE_LINK /usr/include/${name} ${headers}/${name} SYMBOLIC)
endforeach()
include_directories(SYSTEM ${headers} ${TFGRAFT_MANYLINUX}/include)
list(PREPEND CMAKE_PREFIX_PATH ${TFGRAFT_MANYLINUX})

set(archives /usr/lib/x86_64-linux-gnu)
set(Protobuf_LIBRARY ${archives}/libprotobuf.a)
set(LEVELDB_LIBRARY ${archives}/libleveldb.a ${archives}/libsnappy.a)
set(PUGIXML_LIBRARY ${archives}/libpugixml.a)
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^absl::")
foreach(target IN LISTS imported)
  get_target_property(shared ${target} IMPORTED_LOCATION_NONE)
  if(shared)
    string(REGEX REPLACE "[.]so.*" ".a" archive ${shared})
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_NONE ${archive})
  endif()
endforeach()
# Debian has no archive of fmt.
set(fmt_library fmt::fmt-header-only)

# Hidden, so that OpenVINO goes on using the system's libstdc++ alone.
add_link_options(-pthread -static-libstdc++ LINKER:--exclude-libs,libstdc++.a LINKER:-rpath-link,${TFGRAFT_MANYLINUX}/lib)
