add_library(sabotage MODULE sabotage.c)
target_link_libraries(sabotage PRIVATE cusim)
set_target_properties(sabotage PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/test-libraries")
