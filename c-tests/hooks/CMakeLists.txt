# The frameworks' C hooks, called as the frameworks call them, and the optional C++ headers.
add_subdirectory("${PROJECT_SOURCE_DIR}/python/hooks" library)
cukeep_test_program(hooks SOURCES numpy_handler.cpp pmr.cpp torch_and_cupy.cpp LIBRARIES cukeep_hooks cusim)

# RMM's wheels lie beside NVIDIA's.
set(CUKEEP_RMM_WHEELS "${CUKEEP_CUDA_INCLUDE_DIR}/../../.." CACHE PATH "Where librmm and what it needs are installed")
set(rmm "${CUKEEP_RMM_WHEELS}/librmm")
set(logger "${CUKEEP_RMM_WHEELS}/rapids_logger")
if(CMAKE_CROSSCOMPILING OR NOT EXISTS "${rmm}/lib64/librmm.so")
  message(WARNING "The cases of cukeep_rmm.hpp are not built: ${rmm} has no librmm.so for this target")
  return()
endif()
cukeep_test_program(hooks_rmm SOURCES rmm.cpp
  LIBRARIES cusim "${rmm}/lib64/librmm.so" "${logger}/lib64/librapids_logger.so")
target_compile_definitions(hooks_rmm PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
target_include_directories(hooks_rmm SYSTEM PRIVATE "${rmm}/include" "${rmm}/include/rapids" "${logger}/include")
set_target_properties(hooks_rmm PROPERTIES CXX_STANDARD 20 DISABLE_PRECOMPILE_HEADERS ON ENABLE_EXPORTS ON)
