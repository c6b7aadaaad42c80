# The simulated driver and the vendor stand-ins. CUKEEP_CUDA_INCLUDE_DIR is the folder of NVIDIA's cuda.h.
set(sim_output "${CMAKE_BINARY_DIR}/sim")
set(sim_warnings -Wall -Wextra -pedantic -Werror)

# Writes one initializer for each line of the headers that matches a pattern.
function(cusim_extract output pattern replacement)
  set(rows "")
  foreach(header IN LISTS ARGN)
    file(STRINGS "${header}" lines REGEX "${pattern}")
    list(TRANSFORM lines REPLACE "^.*${pattern}.*$" "${replacement},\n")
    string(APPEND rows ${lines})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
  endforeach()
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/generated/${output}" CONTENT "${rows}")
endfunction()

file(GLOB typedef_headers "${CUKEEP_CUDA_INCLUDE_DIR}/cuda*Typedefs.h")
cusim_extract(signatures.inc "\\*PFN_(cu[A-Za-z0-9_]+)_v([0-9]+)\\)" "{\"\\1\", \\2}" ${typedef_headers})
cusim_extract(errors.inc " (CUDA_SUCCESS|CUDA_ERROR_[A-Z0-9_]+) += +([0-9]+)" "{CUresult(\\2), \"\\1\"}"
              "${CUKEEP_CUDA_INCLUDE_DIR}/cuda.h")

find_package(Threads REQUIRED)
set(sources call capture context controls copy device event graph handle memory module object pages pool queue stream
            virtual_memory entry_points)
list(TRANSFORM sources REPLACE "(.+)" "driver/\\1.cpp")
add_library(cusim SHARED ${sources})
target_compile_features(cusim PRIVATE cxx_std_17)
# Optimized in every build, or a timing on it would mostly measure the simulation.
target_compile_options(cusim PRIVATE ${sim_warnings} -O2 -fno-semantic-interposition)
target_include_directories(cusim SYSTEM PUBLIC "${CUKEEP_CUDA_INCLUDE_DIR}")
target_include_directories(cusim PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_link_libraries(cusim PRIVATE Threads::Threads)
# With -Bsymbolic, what cuGetProcAddress returns is the driver's own function, whatever has been preloaded.
target_link_options(cusim PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete,-Bsymbolic>"
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver/exports.map")
set_target_properties(cusim PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${sim_output}"
  CXX_VISIBILITY_PRESET default UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The statuses are the library's NOT_INITIALIZED, ALLOC_FAILED, INVALID_VALUE and EXECUTION_FAILED, or the nearest it
# has. The functions follow the prefix, in the order create, destroy, set stream, set workspace, set memory handler;
# "-" is one that the library lacks.
add_custom_target(cusim_vendors)
function(cusim_vendor folder name version statuses prefix)
  set(target cusim_${name}_${version})
  add_library(${target} SHARED vendor.cpp)
  target_compile_options(${target} PRIVATE ${sim_warnings})
  target_compile_definitions(${target} PRIVATE IS_${name} LIBRARY="${name}" STATUSES=${statuses})
  set(roles CREATE DESTROY SET_STREAM SET_WORKSPACE SET_HANDLER)
  foreach(role function IN ZIP_LISTS roles ARGN)
    if(function MATCHES "^[A-Z]")
      target_compile_definitions(${target} PRIVATE ${role}=${prefix}${function})
    endif()
  endforeach()
  target_link_libraries(${target} PRIVATE cusim)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.${version} LIBRARY_OUTPUT_DIRECTORY "${sim_output}/${folder}"
    CXX_VISIBILITY_PRESET default)
  add_dependencies(cusim_vendors ${target})
endfunction()

cusim_vendor(vendors12 cublas      12 1,3,7,13            cublas      Create_v2 Destroy_v2 SetStream_v2 SetWorkspace_v2)
cusim_vendor(vendors   cublas      13 1,3,7,13            cublas      Create_v2 Destroy_v2 SetStream_v2 SetWorkspace_v2)
cusim_vendor(vendors   cublasLt    13 1,3,7,13            cublasLt    Create Destroy)
cusim_vendor(vendors   cusolver    12 1,2,3,6             cusolverDn  Create Destroy SetStream)
cusim_vendor(vendors   cusparse    12 1,2,3,6             cusparse    Create Destroy SetStream)
cusim_vendor(vendors   curand      10 101,102,104,201     curand      CreateGenerator DestroyGenerator SetStream)
cusim_vendor(vendors   cufft       12 1,2,4,6             cufft       Create Destroy SetStream SetWorkArea)
cusim_vendor(vendors   cudnn       9  1001,4004,2000,5000 cudnn       Create Destroy SetStream)
cusim_vendor(vendors   cutensor    2  1,3,7,13            cutensor    Create Destroy)
cusim_vendor(vendors   custatevec  1  1,2,3,5             custatevec  Create Destroy SetStream SetWorkspace
                                                                      SetDeviceMemHandler)
cusim_vendor(vendors   cutensornet 2  1,3,7,13            cutensornet Create Destroy - - SetDeviceMemHandler)

if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(runtime)
endif()
