cmake_minimum_required(VERSION 3.20...4.0)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)
file(STRINGS Cargo.toml cukeep_version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" cukeep_version "${cukeep_version_line}")
project(cukeep VERSION ${cukeep_version} LANGUAGES C
        DESCRIPTION "Owns CUDA streams, library handles and allocators, so that destroy is always safe to call")

option(CUKEEP_BUILD_TESTS "Build the tests, the simulated driver and the examples" OFF)
option(CUKEEP_BUILD_EXAMPLES "Build the examples and the demo" OFF)

include(cmake/library.cmake)
include(cmake/install.cmake)
if(NOT WIN32)
  add_subdirectory(shim)
endif()

if(CUKEEP_BUILD_TESTS OR CUKEEP_BUILD_EXAMPLES)
  enable_language(CXX)
  add_compile_options(-Wall -Wextra -pedantic)
  file(GLOB cuda_wheel_headers ".venv/lib/python*/site-packages/nvidia/*/include")
  find_path(CUKEEP_CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_wheel_headers}
            DOC "The folder of NVIDIA's cuda.h, for the simulated driver")
  add_subdirectory(examples)
endif()

if(CUKEEP_BUILD_TESTS)
  if(NOT CUKEEP_CUDA_INCLUDE_DIR)
    message(FATAL_ERROR "the tests need NVIDIA's cuda.h; run scripts/test, or set CUKEEP_CUDA_INCLUDE_DIR")
  endif()
  add_subdirectory(c-tests)
  if(NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(benches)
  endif()
elseif(CUKEEP_BUILD_EXAMPLES AND CUKEEP_CUDA_INCLUDE_DIR AND NOT WIN32)
  add_subdirectory(c-tests/sim EXCLUDE_FROM_ALL) # The demo runs on it where there is no GPU.
endif()

if(NOT WIN32)
  add_subdirectory(gpu-check)
endif()

if(SKBUILD_PROJECT_NAME STREQUAL "cukeep")
  add_subdirectory(python)
endif()
