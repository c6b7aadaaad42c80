# ONNX Runtime is loaded with dlopen, from the wheel that scripts/test unpacks. SQLite's cases are in examples/demo.
set(CUKEEP_ONNXRUNTIME_DIR "${PROJECT_SOURCE_DIR}/.venv/real/onnxruntime"
    CACHE PATH "The package folder of the wheel that c-tests/real/requirements.txt names")

cukeep_test_program(real)
set_source_files_properties(onnxruntime.cpp PROPERTIES COMPILE_DEFINITIONS "WHEEL=\"${CUKEEP_ONNXRUNTIME_DIR}\"")
