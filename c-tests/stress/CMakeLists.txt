cukeep_test_program(stress SOURCES edges.cpp soak.cpp LIBRARIES fake_runtime)
# no_threads.cpp puts its own pthread_create in front of the C library's.
cukeep_test_program(stress_shortage SOURCES no_threads.cpp no_memory.cpp)
