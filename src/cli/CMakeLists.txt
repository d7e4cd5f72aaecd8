find_package(CLI11 REQUIRED)
# A large graph is millions of small allocations.
find_library(MIMALLOC_LIBRARY mimalloc REQUIRED)

# The page and its scripts become one string in the executable.
foreach(script model layout plot view)
  file(READ page/${script}.js ${script}_js)
endforeach()
# dagre lays the graph out. This build of it carries its licences, which every page then has.
find_file(DAGRE_SCRIPT dagre.js PATHS /usr/lib/python3/dist-packages/xstatic/pkg/dagre/data REQUIRED)
file(READ ${DAGRE_SCRIPT} dagre_js)
file(READ page/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(${page})page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/model.js page/layout.js page/plot.js page/view.js)

add_executable(tfgraft_cli allocation.cpp arguments.cpp main.cpp page.cpp paths.cpp summary.cpp)
target_include_directories(tfgraft_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tfgraft_cli PRIVATE ${MIMALLOC_LIBRARY} tfgraft CLI11::CLI11)
# Optimising the parser of flags in full would take a minute. With -O0 the linker would give its unoptimised copies of
# std::string's members to the whole compiler.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_options(tfgraft_cli PRIVATE LINKER:--as-needed)
set_target_properties(tfgraft_cli PROPERTIES OUTPUT_NAME tfgraft RUNTIME_OUTPUT_DIRECTORY ${TFGRAFT_PACKAGE_DIR}/bin)
install(TARGETS tfgraft_cli RUNTIME DESTINATION tfgraft/bin)
