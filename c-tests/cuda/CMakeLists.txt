# The built library on the simulated driver. The program links the driver, for its controls and for the twins.
cukeep_test_program(cuda LIBRARIES cusim)
add_dependencies(cuda cusim_vendors)
