# For rattler-build: docs/install.md has the command.
context:
  version: "0.2.0"

recipe:
  name: cukeep
  version: ${{ version }}

source:
  path: ..

about:
  summary: Owns CUDA streams, library handles and allocators, so that destroy is always safe to call
  license: MIT OR Apache-2.0
  license_file: [LICENSE-APACHE, LICENSE-MIT, LICENSE-THIRD-PARTY]

outputs:
  - package:
      name: libcukeep
    build:
      script:
        - cmake -S . -B conda-build -G Ninja $CMAKE_ARGS -DCUKEEP_CARGO_TARGET=$CARGO_BUILD_TARGET
        - cmake --build conda-build --target install
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ compiler('rust') }}
        - ${{ stdlib('c') }}
        - cmake
        - ninja
        - patchelf
      run_exports:
        - ${{ pin_subpackage('libcukeep', upper_bound='x') }}
    tests:
      - files:
          source: [examples/c/]
        requirements:
          run:
            - ${{ compiler('c') }}
            - ${{ stdlib('c') }}
            - cmake
            - ninja
        script:
          - cmake -S examples/c -B example -G Ninja -DCMAKE_PREFIX_PATH=$PREFIX
          - cmake --build example
          - example/example_c
          - cukeep-gpu-check --list

  # The Python package carries a copy of libcukeep's library, as the wheel does. A process loads only one of the two,
  # since they have one soname, so they must be of one version.
  - package:
      name: cukeep
    build:
      python:
        version_independent: true
      script:
        - $PYTHON -m pip install . --no-build-isolation --no-deps
          --config-settings cmake.define.CUKEEP_PREBUILT_LIBRARY=$PREFIX/lib/libcukeep.so.1
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ compiler('cxx') }}
        - ${{ stdlib('c') }}
        - cmake
        - ninja
        - patchelf
      host:
        - ${{ pin_subpackage('libcukeep', exact=True) }}
        - cython >=3.1
        - pip
        - python
        - python-abi3
        - scikit-build-core >=0.11
      run:
        - ${{ pin_subpackage('libcukeep', exact=True) }}
        - python
    tests:
      - files:
          source: [examples/python/quickstart.py]
        script:
          - python examples/python/quickstart.py
          - python -m cukeep config
