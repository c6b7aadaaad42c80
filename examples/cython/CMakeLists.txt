cmake_minimum_required(VERSION 3.20...4.0)
project(queues LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(cukeep REQUIRED)

add_custom_command(OUTPUT _queue.c
  COMMAND Python::Interpreter -m cython "${PROJECT_SOURCE_DIR}/src/queues/_queue.pyx" -o _queue.c
  DEPENDS src/queues/_queue.pyx
  VERBATIM)
Python_add_library(_queue MODULE WITH_SOABI "${PROJECT_BINARY_DIR}/_queue.c")
target_link_libraries(_queue PRIVATE cukeep::cukeep)
install(TARGETS _queue DESTINATION queues)
