# Puts the library in <build>/lib, from cargo or from a prebuilt file, and defines the target cukeep::cukeep.

set(CUKEEP_PREBUILT_LIBRARY "" CACHE FILEPATH "A libcukeep.so.1 or cukeep.dll to use instead of running cargo")
set(CUKEEP_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(CUKEEP_CARGO_TARGET "" CACHE STRING "Rust's name of the target, if it is not Rust's default")
set(CUKEEP_CARGO_PROFILE release CACHE STRING "Cargo's profile, which does not follow CMAKE_BUILD_TYPE")
set(CUKEEP_CARGO_FLAGS --locked CACHE STRING "Cargo's other arguments, as a list")

# Programs link to the first and load the second. On Windows the first is an import library.
if(WIN32)
  if(MSVC)
    set(cukeep_link_name cukeep.dll.lib)
  else()
    set(cukeep_link_name libcukeep.dll.a)
  endif()
  set(cukeep_soname cukeep.dll)
  set(cargo_file ${cukeep_soname})
  set(rustc_flags "")
else()
  set(cukeep_link_name libcukeep.so)
  set(cukeep_soname ${cukeep_link_name}.1)
  set(cargo_file ${cukeep_link_name})
  # The soname is given here because one given by build.rs would leak into crates that depend on this one.
  set(rustc_flags -C link-arg=-Wl,-soname,${cukeep_soname})
endif()
set(cukeep_library_dir "${PROJECT_BINARY_DIR}/lib")

if(CUKEEP_PREBUILT_LIBRARY)
  set(cargo_command "")
  set(built_library "${CUKEEP_PREBUILT_LIBRARY}")
else()
  find_program(CUKEEP_CARGO cargo HINTS ENV CARGO_HOME PATHS "$ENV{HOME}/.cargo" PATH_SUFFIXES bin DOC "Rust's cargo")
  if(NOT CUKEEP_CARGO)
    message(FATAL_ERROR "cargo was not found; install Rust, or set CUKEEP_CARGO or CUKEEP_PREBUILT_LIBRARY")
  endif()
  if(CMAKE_CROSSCOMPILING AND NOT CUKEEP_CARGO_TARGET)
    message(FATAL_ERROR "a cross build needs CUKEEP_CARGO_TARGET, such as aarch64-unknown-linux-gnu")
  elseif(CMAKE_CROSSCOMPILING AND NOT MSVC)
    list(APPEND rustc_flags -C "linker=${CMAKE_C_COMPILER}")
  endif()
  list(TRANSFORM CUKEEP_CARGO_TARGET PREPEND --target= OUTPUT_VARIABLE target_flag)
  set(cargo_command
      COMMAND "${CMAKE_COMMAND}" -E env "CC=${CMAKE_C_COMPILER}"
              "${CUKEEP_CARGO}" rustc --lib --profile ${CUKEEP_CARGO_PROFILE} ${target_flag} ${CUKEEP_CARGO_FLAGS}
              --target-dir "${CUKEEP_CARGO_TARGET_DIR}" -- ${rustc_flags})
  string(REGEX REPLACE "^dev$" debug profile_folder "${CUKEEP_CARGO_PROFILE}")
  cmake_path(APPEND CUKEEP_CARGO_TARGET_DIR ${CUKEEP_CARGO_TARGET} ${profile_folder} ${cargo_file}
             OUTPUT_VARIABLE built_library)
endif()

if(WIN32)
  cmake_path(REPLACE_FILENAME built_library ${cukeep_link_name} OUTPUT_VARIABLE import_library)
  set(make_link copy_if_different "${import_library}")
else()
  set(make_link create_symlink ${cukeep_soname})
endif()

# This runs in every build, since only cargo knows what is out of date. An unchanged library relinks nothing.
add_custom_target(cukeep_library ALL
  ${cargo_command}
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${cukeep_library_dir}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built_library}" "${cukeep_library_dir}/${cukeep_soname}"
  COMMAND "${CMAKE_COMMAND}" -E ${make_link} "${cukeep_library_dir}/${cukeep_link_name}"
  BYPRODUCTS "${cukeep_library_dir}/${cukeep_soname}" "${cukeep_library_dir}/${cukeep_link_name}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Updating ${cukeep_soname}"
  USES_TERMINAL VERBATIM)

add_library(cukeep::cukeep SHARED IMPORTED GLOBAL)
set_target_properties(cukeep::cukeep PROPERTIES
  IMPORTED_LOCATION "${cukeep_library_dir}/${cukeep_soname}"
  IMPORTED_SONAME ${cukeep_soname}
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
if(WIN32)
  set_target_properties(cukeep::cukeep PROPERTIES IMPORTED_IMPLIB "${cukeep_library_dir}/${cukeep_link_name}")
endif()
add_dependencies(cukeep::cukeep cukeep_library)
