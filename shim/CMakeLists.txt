# libcukeep_shim.so, beside libcukeep.so.1, and the target cukeep::shim. It needs no CUDA header.

include(generate.cmake)
generate_exports("${CMAKE_CURRENT_SOURCE_DIR}/calls.txt" "${CMAKE_CURRENT_BINARY_DIR}")

find_package(Threads REQUIRED)
add_library(cukeep_shim SHARED gate.c modules.c routes.c stack.c "${CMAKE_CURRENT_BINARY_DIR}/exports.c")
add_library(cukeep::shim ALIAS cukeep_shim)
target_compile_features(cukeep_shim PRIVATE c_std_11)
target_compile_definitions(cukeep_shim PRIVATE _GNU_SOURCE)
# Like the library, it is optimized whatever the build type.
target_compile_options(cukeep_shim PRIVATE -O2 -fno-plt -fexceptions -Wall -Wextra -pedantic)
target_include_directories(cukeep_shim PRIVATE .)
target_link_libraries(cukeep_shim PRIVATE cukeep::cukeep Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cukeep_shim
  PRIVATE "LINKER:-z,nodelete,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map"
  # A link option comes before every library, CUDA's too. No symbol binds to the shim, so --as-needed would drop it.
  INTERFACE "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:cukeep_shim>,--pop-state")
set_target_properties(cukeep_shim PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "$<1:${cukeep_library_dir}>"
  LINK_DEPENDS "${CMAKE_CURRENT_BINARY_DIR}/exports.map"
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION OFF # it would lose the .symver directives
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN")

install(TARGETS cukeep_shim LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
