cmake_minimum_required(VERSION 3.20)
project(cukeep_example_cpp CXX)

if(NOT TARGET cukeep::cukeep)
  find_package(cukeep REQUIRED)
endif()

find_package(Threads REQUIRED)

add_executable(example_cpp main.cpp)
target_compile_features(example_cpp PRIVATE cxx_std_17)
target_link_libraries(example_cpp PRIVATE cukeep::cukeep Threads::Threads)

add_executable(example_policies policies.cpp)
target_compile_features(example_policies PRIVATE cxx_std_17)
target_link_libraries(example_policies PRIVATE cukeep::cukeep Threads::Threads)

add_executable(example_adopt adopt.cpp)
target_compile_features(example_adopt PRIVATE cxx_std_17)
target_link_libraries(example_adopt PRIVATE cukeep::cukeep)
