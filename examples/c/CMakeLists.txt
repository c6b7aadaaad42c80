cmake_minimum_required(VERSION 3.20)
project(cukeep_example_c C)

if(NOT TARGET cukeep::cukeep)
  find_package(cukeep REQUIRED)
endif()

add_executable(example_c main.c)
target_link_libraries(example_c PRIVATE cukeep::cukeep)
