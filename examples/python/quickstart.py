import cukeep

device = cukeep.HOST  # or a CUDA ordinal, with cukeep.PinnedAllocator for memory that Python can read
stream = cukeep.Stream(device)
pool = cukeep.PoolAllocator(cukeep.Allocator(device), maximum="64MiB")
buffer = cukeep.Buffer("1MiB", allocator=pool, stream=stream)
stream.fill(buffer, 42)
stream.synchronize()

# Any pointer and its destructor: a ctypes or cffi function, an address, or a Python callable.
plan = cukeep.adopt(0x1234, lambda pointer: print(f"released {pointer:#x}"), parents=[buffer])
view = memoryview(buffer)
for owner in (pool, stream, buffer, plan, plan):  # in any order, even twice
    owner.close()
print("the view still reads", view[-1])
