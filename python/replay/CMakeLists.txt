# The native half of `python -m cukeep replay`: a driver without memory, and the loop that calls the allocators.
enable_language(CXX)
find_package(Threads REQUIRED)
add_library(cukeep_replay MODULE driver.cpp loop.cpp)
target_compile_features(cukeep_replay PRIVATE cxx_std_17)
target_link_libraries(cukeep_replay PRIVATE cukeep::cukeep Threads::Threads)
# Its soname is the driver's, so that once it is loaded cukeep finds it. Without "lib" in its file's name, neither a
# linker nor ldconfig offers it to anyone else.
target_link_options(cukeep_replay PRIVATE "LINKER:-soname,libcuda.so.1")
set_target_properties(cukeep_replay PROPERTIES
  PREFIX "" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH "$ORIGIN")
if(SKBUILD_PROJECT_NAME STREQUAL "cukeep")
  install(TARGETS cukeep_replay DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
