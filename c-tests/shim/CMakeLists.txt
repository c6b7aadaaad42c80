# A stand-in for the CUDA runtime over the simulated driver, and a program that knows nothing of cukeep.

add_library(shim_cudart SHARED cudart.c)
target_link_libraries(shim_cudart PUBLIC cusim)
# Like NVIDIA's, its symbols have its soname as their version.
target_link_options(shim_cudart PRIVATE "LINKER:--default-symver")
set_target_properties(shim_cudart PROPERTIES
  OUTPUT_NAME cudart SUFFIX .so.13 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/shim-tests")

add_library(shim_cudart_static STATIC cudart.c)
target_link_libraries(shim_cudart_static PUBLIC cusim)

add_library(shim_program OBJECT program.cpp)
target_compile_features(shim_program PRIVATE cxx_std_17)
target_link_libraries(shim_program PUBLIC cusim cusim_cublas_13 Threads::Threads)
foreach(target shim_cudart shim_cudart_static shim_program)
  target_compile_options(${target} PRIVATE -O0 -Wall -Wextra -pedantic -Werror)
endforeach()

add_executable(shim_plain)
target_link_libraries(shim_plain PRIVATE shim_program shim_cudart)
add_executable(shim_linked)
target_link_libraries(shim_linked PRIVATE shim_program shim_cudart cukeep::shim)
add_executable(shim_static)
target_link_libraries(shim_static PRIVATE shim_program shim_cudart_static)
add_executable(shim_relinked)
target_link_libraries(shim_relinked PRIVATE shim_program shim_cudart_static cukeep::shim_static)
set_target_properties(shim_plain shim_linked shim_static shim_relinked PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/shim-tests")

add_subdirectory("${PROJECT_SOURCE_DIR}/benches/shim" bench)
