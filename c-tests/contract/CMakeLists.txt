# loading.cpp loads the library itself, and heap_use.cpp replaces malloc, so each is a program of its own.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*.cpp")
list(REMOVE_ITEM sources loading.cpp heap_use.cpp)
cukeep_test_program(contract SOURCES ${sources})
cukeep_test_program(contract_loading SOURCES loading.cpp UNLINKED)
cukeep_test_program(contract_heap_use SOURCES heap_use.cpp)

math(EXPR version "${PROJECT_VERSION_MAJOR} * 1000000 + ${PROJECT_VERSION_MINOR} * 1000 + ${PROJECT_VERSION_PATCH}")
set_source_files_properties(reporting.cpp PROPERTIES COMPILE_DEFINITIONS EXPECTED_VERSION=${version})
