cmake_minimum_required(VERSION 3.20...4.0)
project(plans LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(cukeep REQUIRED)

nanobind_add_module(_plans src/plans/_plans.cpp)
target_link_libraries(_plans PRIVATE cukeep::cukeep)
install(TARGETS _plans DESTINATION plans)
