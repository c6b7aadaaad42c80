# The stand-in for the CUDA runtime. It has a folder of its own, so that only a test that asks for it finds it.
add_library(cusim_runtime SHARED
  context.cpp device.cpp errors.cpp graph.cpp kernel.cpp memory.cpp missing.cpp stream.cpp)
target_compile_features(cusim_runtime PRIVATE cxx_std_17)
target_compile_options(cusim_runtime PRIVATE ${sim_warnings} -O2)
target_link_libraries(cusim_runtime PRIVATE cusim Threads::Threads)
# With -Bsymbolic, a call passes through a preloaded shim once, as with NVIDIA's library.
target_link_options(cusim_runtime PRIVATE "LINKER:-Bsymbolic,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(cusim_runtime PROPERTIES
  OUTPUT_NAME cudart SUFFIX .so.13 LIBRARY_OUTPUT_DIRECTORY "${sim_output}/runtime" CXX_VISIBILITY_PRESET default)
