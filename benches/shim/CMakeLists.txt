# shim_bench: what the shim adds to a call. The tests' build includes this folder.

add_library(shim_bench_runtime SHARED runtime.c)
add_executable(shim_bench main.c)
target_link_libraries(shim_bench PRIVATE cukeep::shim shim_bench_runtime cukeep::cukeep Threads::Threads
                                         ${CMAKE_DL_LIBS})
foreach(target shim_bench_runtime shim_bench)
  target_compile_options(${target} PRIVATE -O2)
endforeach()
set_target_properties(shim_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/shim-tests")
