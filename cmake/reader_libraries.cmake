# Sets engine_libraries: what the engine's readers of text, images and sound need. Each is linked statically, so that
# the plugin and the C library need only libc. A cross build names its own copies with CMAKE_PREFIX_PATH.
set(readers_dir ${PROJECT_BINARY_DIR}/reader-libraries)
file(MAKE_DIRECTORY ${readers_dir}/include)
add_library(tfgraft_reader_libraries INTERFACE)
set(engine_libraries $<BUILD_INTERFACE:tfgraft_reader_libraries>)

# The wheel's compiler, and a cross compiler, must not see the headers that lie beside these.
foreach(header eigen3 farmhash.h highwayhash jconfig.h jerror.h jmorecfg.h jpeglib.h pcre2.h png.h pngconf.h
        pnglibconf.h protozero)
  find_file(TFGRAFT_HEADER_${header} ${header} REQUIRED)
  file(CREATE_LINK ${TFGRAFT_HEADER_${header}} ${readers_dir}/include/${header} SYMBOLIC)
endforeach()
set(is_readers $<STREQUAL:$<TARGET_PROPERTY:NAME>,tfgraft_host_readers>)
target_include_directories(tfgraft_reader_libraries SYSTEM INTERFACE $<${is_readers}:${readers_dir}/include>
                           $<${is_readers}:${readers_dir}/include/eigen3>)
# Without this, each complex product in Eigen's FFT is checked for NaN.
target_compile_options(tfgraft_reader_libraries INTERFACE $<${is_readers}:-fcx-limited-range>)

foreach(name farmhash pcre2-8 jpeg png16 z)
  find_library(TFGRAFT_ARCHIVE_${name} lib${name}.a REQUIRED)
  set(archive ${TFGRAFT_ARCHIVE_${name}})
  list(APPEND engine_libraries $<INSTALL_INTERFACE:${archive}>)
  if(name MATCHES "jpeg|png")
    # Debian builds these for executables, which alone may address libc's `stderr` directly. So a copy refers to a
    # variable of ours, in host/readers/reader_ops.cpp.
    set(copy ${readers_dir}/lib${name}.a)
    if(${archive} IS_NEWER_THAN ${copy})
      execute_process(COMMAND ${CMAKE_OBJCOPY} --redefine-sym stderr=tfgraft_stderr ${archive} ${copy}
                      COMMAND_ERROR_IS_FATAL ANY)
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${archive})
    set(archive ${copy})
  endif()
  target_link_libraries(tfgraft_reader_libraries INTERFACE ${archive})
  # Hidden, since TensorFlow has copies of its own in the same process.
  target_link_options(tfgraft_reader_libraries INTERFACE LINKER:--exclude-libs,lib${name}.a)
endforeach()
