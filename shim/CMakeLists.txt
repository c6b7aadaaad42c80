# libcukeep_shim.so and libcukeep_shim_static.a, beside libcukeep.so.1, and the targets cukeep::shim and
# cukeep::shim_static. They need no CUDA header.
#
# Link the shim into the program, or into the module that dlopen is given: as a library's dependency it may load after
# CUDA, and do nothing. The flags for a static runtime, with GNU ld, gold or lld, are -Xlinker @cukeep_shim_static.rsp
# -lcukeep_shim_static -lcukeep_shim, ahead of CUDA's libraries. Such a program still needs the shim and libcukeep.so.1
# at run time.

include(generate.cmake)
set(wrap_options "${cukeep_library_dir}/cukeep_shim_static.rsp")
generate_exports("${CMAKE_CURRENT_SOURCE_DIR}/calls.txt" "${CMAKE_CURRENT_BINARY_DIR}" "${wrap_options}")

find_package(Threads REQUIRED)
add_library(cukeep_shim SHARED gate.c modules.c routes.c stack.c wrap.c "${CMAKE_CURRENT_BINARY_DIR}/exports.c")
add_library(cukeep_shim_static STATIC "${CMAKE_CURRENT_BINARY_DIR}/wrappers.c")
foreach(name shim shim_static)
  add_library(cukeep::${name} ALIAS cukeep_${name})
  target_compile_features(cukeep_${name} PRIVATE c_std_11)
  target_compile_definitions(cukeep_${name} PRIVATE _GNU_SOURCE)
  # Like the library, it is optimized whatever the build type.
  target_compile_options(cukeep_${name} PRIVATE -O2 -fno-plt -fexceptions -Wall -Wextra -pedantic)
  target_include_directories(cukeep_${name} PRIVATE .)
  set_target_properties(cukeep_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "$<1:${cukeep_library_dir}>"
    ARCHIVE_OUTPUT_DIRECTORY "$<1:${cukeep_library_dir}>"
    C_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
    INTERPROCEDURAL_OPTIMIZATION OFF) # it would lose the .symver directives, and tie the archive to one compiler
endforeach()

target_link_libraries(cukeep_shim PRIVATE cukeep::cukeep Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cukeep_shim
  PRIVATE "LINKER:-z,nodelete,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map"
  # A link option comes before every library, CUDA's too. No symbol binds to the shim, so --as-needed would drop it.
  INTERFACE "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:cukeep_shim>,--pop-state")
set_target_properties(cukeep_shim PROPERTIES
  LINK_DEPENDS "${CMAKE_CURRENT_BINARY_DIR}/exports.map"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN")

target_link_libraries(cukeep_shim_static INTERFACE cukeep_shim)
target_link_options(cukeep_shim_static INTERFACE "$<HOST_LINK:SHELL:-Xlinker \"@${wrap_options}\">")

configure_file(../cmake/cukeep-shim-static.pc.in cukeep-shim-static.pc @ONLY)
install(TARGETS cukeep_shim cukeep_shim_static DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${wrap_options}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/cukeep-shim-static.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
