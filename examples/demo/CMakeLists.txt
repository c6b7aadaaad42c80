set(programs work loop footprints hazards)
if(CUKEEP_CUDA_INCLUDE_DIR)
  list(APPEND programs graph)
endif()

add_custom_target(cukeep_demo)
foreach(program IN LISTS programs)
  add_executable(demo_${program} ${program}.cpp)
  target_compile_features(demo_${program} PRIVATE cxx_std_17)
  target_link_libraries(demo_${program} PRIVATE cukeep::cukeep ${CMAKE_DL_LIBS})
  add_dependencies(cukeep_demo demo_${program})
endforeach()

if(CUKEEP_CUDA_INCLUDE_DIR)
  # It is linked against the simulated driver, which stays out of its run path so that a real driver is found.
  target_link_libraries(demo_graph PRIVATE cusim "-Wl,-rpath,$<TARGET_FILE_DIR:cukeep::cukeep>")
  set_target_properties(demo_graph PROPERTIES SKIP_BUILD_RPATH ON)
endif()
