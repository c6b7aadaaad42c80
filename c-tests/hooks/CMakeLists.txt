# The frameworks' C hooks, called as the frameworks call them, and the optional C++ headers.
add_subdirectory("${PROJECT_SOURCE_DIR}/python/hooks" library)
cukeep_test_program(hooks SOURCES numpy_handler.cpp pmr.cpp torch_and_cupy.cpp LIBRARIES cukeep_hooks cusim)

# The cases of cukeep_rmm.hpp, with the librmm and rapids_logger that are installed in a folder.
function(rmm_test_program name wheels)
  set(rmm "${wheels}/librmm")
  set(logger "${wheels}/rapids_logger")
  if(CMAKE_CROSSCOMPILING OR NOT EXISTS "${rmm}/lib64/librmm.so")
    message(WARNING "${name} is not built: ${rmm} has no librmm.so for this target")
    return()
  endif()
  cukeep_test_program(${name} SOURCES rmm.cpp
    LIBRARIES cusim "${rmm}/lib64/librmm.so" "${logger}/lib64/librapids_logger.so")
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE "${rmm}/include" "${rmm}/include/rapids" "${logger}/include")
  set_target_properties(${name} PROPERTIES CXX_STANDARD 20 DISABLE_PRECOMPILE_HEADERS ON ENABLE_EXPORTS ON)
endfunction()

# The older RMM lies beside NVIDIA's wheels, and scripts/test unpacks the newer.
set(CUKEEP_RMM_WHEELS "${CUKEEP_CUDA_INCLUDE_DIR}/../../.." CACHE PATH "Where librmm and what it needs are installed")
set(CUKEEP_NEW_RMM_WHEELS "${PROJECT_SOURCE_DIR}/.venv/rmm"
    CACHE PATH "Where the wheels that c-tests/hooks/requirements.txt names are installed")
rmm_test_program(hooks_rmm "${CUKEEP_RMM_WHEELS}" LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
rmm_test_program(hooks_new_rmm "${CUKEEP_NEW_RMM_WHEELS}")
