"""Frees a native object whose destroy waits for Python. Run it after `pip install examples/nanobind`."""

import threading

import plans

import cukeep

stream = cukeep.Stream(cukeep.HOST)
plan = plans.Plan(64, stream)
print("size", plan.size)

# The stream now needs the GIL to go on, so a destroy that held it would wait for ever.
proceed = threading.Event()
stream.enqueue(proceed.wait)
del plan
print("del returned with", plans.count(), "plan alive")
proceed.set()
cukeep.flush()
print("after a flush", plans.count())

plan = plans.Plan(64, stream)
plan.close()
try:
    print(plan.size)
except RuntimeError:
    print("a closed plan raises")

plan = plans.Plan(64, stream)
print(plans.count(), "is left at exit")
