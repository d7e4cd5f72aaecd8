# The licence of each project whose code is in the executables, the libraries or the page, as Debian records it.
# The `license` of each pyproject.toml names them all.
set(in_runtime eigen=libeigen3-dev farmhash=libfarmhash-dev highwayhash=libhighwayhash-dev libjpeg-turbo=libjpeg-dev
    libpng=libpng-dev libstdc++=libstdc++6 pcre2=libpcre2-dev protozero=libprotozero-dev xxhash=libxxhash-dev
    zlib=zlib1g)
set(in_compiler abseil=libabsl-dev cli11=libcli11-dev dagre=python3-xstatic-dagre fmt=libfmt-dev isa-l=libisal-dev
    json=nlohmann-json3-dev leveldb=libleveldb-dev metis=libmetis-dev mimalloc=libmimalloc-dev protobuf=libprotobuf-dev
    pugixml=libpugixml-dev snappy=libsnappy1v5)

# libboost-dev only points to the package of one release, which has the licence.
file(GLOB boost_packages RELATIVE /usr/share/doc /usr/share/doc/libboost1.*-dev)
list(POP_FRONT boost_packages boost)
set(in_server boost=${boost} c-ares=libc-ares-dev grpc=libgrpc-dev openssl=libssl-dev rapidjson=rapidjson-dev
    re2=libre2-dev)

function(add_license folder name file)
  if(TFGRAFT_MANYLINUX OR EXISTS ${file})
    configure_file(${file} ${folder}/${name}.txt COPYONLY)
  endif()
endfunction()

# Each further argument is NAME=PACKAGE.
function(add_licenses package)
  set(folder ${PROJECT_BINARY_DIR}/python/${package}/licenses)
  add_license(${folder} tfgraft ${PROJECT_SOURCE_DIR}/LICENSE)
  foreach(entry IN LISTS ARGN)
    string(REGEX MATCH "(.*)=(.*)" _ ${entry})
    add_license(${folder} ${CMAKE_MATCH_1} /usr/share/doc/${CMAKE_MATCH_2}/copyright)
  endforeach()
  # Those files refer to these.
  foreach(name Apache-2.0 GPL-3 MPL-2.0)
    add_license(${folder} ${name} /usr/share/common-licenses/${name})
  endforeach()
  install(DIRECTORY ${folder} DESTINATION ${package})
  if(SKBUILD_METADATA_DIR)
    install(DIRECTORY ${folder} DESTINATION ${SKBUILD_METADATA_DIR})
  endif()
endfunction()

add_licenses(tfgraft_runtime ${in_runtime})
if(NOT TFGRAFT_RUNTIME_ONLY)
  add_licenses(tfgraft ${in_runtime} ${in_compiler} ${in_server})
endif()
