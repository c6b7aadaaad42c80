# The frameworks' C hooks, over cukeep's public API. The wheel ships it, and cukeep.hooks loads it.
enable_language(CXX)
find_package(Threads REQUIRED)
add_library(cukeep_hooks SHARED cuda.cpp interpreter.cpp memory.cpp numpy.cpp streams.cpp whole_device.cpp)
target_compile_features(cukeep_hooks PRIVATE cxx_std_17)
target_include_directories(cukeep_hooks PUBLIC .)
target_link_libraries(cukeep_hooks PRIVATE cukeep::cukeep Threads::Threads ${CMAKE_DL_LIBS})
# A framework may call it until the process ends.
target_link_options(cukeep_hooks PRIVATE "LINKER:-z,nodelete")
set_target_properties(cukeep_hooks PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH "$ORIGIN" UNITY_BUILD ON)
if(SKBUILD_PROJECT_NAME STREQUAL "cukeep")
  install(TARGETS cukeep_hooks DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
