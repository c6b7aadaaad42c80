# The values that a feedstock would take from conda-forge's pinning.
c_compiler: [gcc]
c_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
cxx_compiler: [gxx]
cxx_compiler_version: ["14"]
rust_compiler: [rust]
# The oldest Python that the package is to serve.
python: ["3.11"]
