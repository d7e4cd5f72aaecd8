# Sets engine_libraries: what the engine's readers of text, images and sound need. Each is linked statically, so that
# the plugin and the C library need only libc.
set(engine_libraries)
