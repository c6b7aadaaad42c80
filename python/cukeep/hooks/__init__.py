"""Makes other frameworks allocate from each device's default allocator, so that they share one pool.

There is a module for each of numpy, torch, cupy, numba and cuda_core. It imports its framework, which an optional
extra installs, and its `enable()` switches it on:

    import cukeep.hooks.numpy
    cukeep.hooks.numpy.enable()

These hold for the hooks of NumPy, CuPy and cuda.core:

- If the default allocator has a pool, a block goes back during the free. Any other free is queued. The exception is a
  request that passed the pool by, as in `pool | fallback(plain)`: if its stream is idle, the freeing thread frees it.
- The last free on a stream other than the default one calls the driver, so it must not happen inside a host function
  that cukeep did not enqueue.
- If the default allocator is replaced or reset under live arrays, allocations are slower until those are freed.
- Freeing an array from before a reset spares newer memory at its address once cukeep has noticed the reset, which the
  next allocation on that device does.
- An array that is allocated during a capture belongs to the graph too. Keep older ones alive as long as the graph.
- A default allocator with Python callbacks belongs to the interpreter's runtime, whose releasing shutdown therefore
  frees live arrays too.
"""
