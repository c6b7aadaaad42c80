# The first two also build alone, against an installed cukeep.
add_subdirectory(c)
add_subdirectory(cpp)
if(NOT WIN32)
  add_subdirectory(demo)
endif()
