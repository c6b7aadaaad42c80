foreach(library fake_runtime plugin)
  add_library(${library} SHARED libraries/${library}.cpp)
  target_link_libraries(${library} PRIVATE test_options)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/test-libraries")
endforeach()

# The files of this folder are linked to cukeep and the fake runtime. Those of loader/ load the runtime themselves.
cukeep_test_program(hazards LIBRARIES fake_runtime)
file(GLOB loader_sources CONFIGURE_DEPENDS "loader/*.cpp")
cukeep_test_program(hazards_loader SOURCES ${loader_sources})

# The files of order/ reach every library through dlsym, so that they run in any order of linking or loading.
file(GLOB order_sources CONFIGURE_DEPENDS "order/*.cpp")
cukeep_test_program(cukeep_linked_first SOURCES order/statics.cpp LIBRARIES cukeep::cukeep fake_runtime plugin)
cukeep_test_program(cukeep_linked_last SOURCES order/statics.cpp LIBRARIES fake_runtime plugin cukeep::cukeep)
cukeep_test_program(nothing_linked SOURCES ${order_sources} UNLINKED)
set_source_files_properties(order/statics.cpp PROPERTIES
  COMPILE_DEFINITIONS "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,nothing_linked>:NOTHING_LINKED>")

foreach(program hazards_loader nothing_linked)
  add_dependencies(${program} fake_runtime plugin cukeep_library)
endforeach()
target_link_options(hazards_loader PRIVATE "LINKER:--export-dynamic")

# This program replaces the unwinder that cukeep calls, so no other case shares it.
cukeep_test_program(hazards_unwinder SOURCES unwinder/locking.cpp)
