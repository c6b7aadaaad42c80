# The first two also build alone, against an installed cukeep.
add_subdirectory(c)
add_subdirectory(cpp)
add_subdirectory(demo)
