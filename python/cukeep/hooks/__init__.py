"""Makes other frameworks allocate from each device's default allocator, so that they share one pool.

There is a module for each of numpy, torch, cupy, numba and cuda_core. It imports its framework, which an optional
extra installs, and its `enable()` switches it on:

    import cukeep.hooks.numpy
    cukeep.hooks.numpy.enable()
"""
