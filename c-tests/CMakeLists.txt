# Tests of the built library. Every subfolder with a CMakeLists.txt is part of the build, the harness first.
enable_language(CXX)
find_package(Threads REQUIRED)
if(WIN32)
  add_subdirectory(windows) # It picks what is portable from the other folders.
  return()
endif()
add_subdirectory(harness)

file(GLOB lists CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*/CMakeLists.txt")
list(TRANSFORM lists REPLACE "/CMakeLists.txt$" "" OUTPUT_VARIABLE folders)
list(REMOVE_ITEM folders harness windows)
foreach(folder IN LISTS folders)
  add_subdirectory("${folder}")
endforeach()
