# What all test code is compiled with. It is never optimized, whatever the build type: it compiles faster, and the
# compiler leaves the deliberate mistakes of the unprotected twins alone.
add_library(test_options INTERFACE)
target_compile_features(test_options INTERFACE cxx_std_17)
target_compile_options(test_options INTERFACE -O0 -Wall -Wextra -pedantic -Werror)
target_include_directories(test_options INTERFACE
  "${CMAKE_CURRENT_SOURCE_DIR}" "$<TARGET_PROPERTY:cukeep::cukeep,INTERFACE_INCLUDE_DIRECTORIES>")
target_link_libraries(test_options INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

add_library(harness OBJECT main.cpp $<IF:$<PLATFORM_ID:Windows>,../windows/harness.cpp,linux.cpp>)
target_link_libraries(harness PUBLIC test_options)
target_precompile_headers(harness PRIVATE harness.h)

# cukeep_test_program(<name> [SOURCES <file>...] [LIBRARIES <target>...] [UNLINKED])
#
# A program of cases, in the folder where conftest.py looks. SOURCES defaults to every .cpp file of the calling folder.
# It is linked to LIBRARIES in their order and then to cukeep, unless that is among them or UNLINKED is given.
function(cukeep_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg UNLINKED "" "SOURCES;LIBRARIES")
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS "*.cpp")
  endif()
  if(NOT arg_UNLINKED AND NOT "cukeep::cukeep" IN_LIST arg_LIBRARIES)
    list(APPEND arg_LIBRARIES cukeep::cukeep)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE harness ${arg_LIBRARIES})
  target_link_options(${name} PRIVATE "LINKER:--no-as-needed")
  target_precompile_headers(${name} REUSE_FROM harness)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/test-programs")
endfunction()
