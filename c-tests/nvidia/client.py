"""Obtains one handle through cukeep, destroys it, and prints what happened as JSON.

client.py LIBCUKEEP create LIBRARY    by cukeep_handle_create
client.py LIBCUKEEP adopt             by adopting cuTensorNet's
"""

import ctypes
import json
import sys

cukeep = ctypes.CDLL(sys.argv[1])
cukeep.cukeep_last_error.restype = ctypes.c_char_p
handle = ctypes.c_uint64()

if sys.argv[2] == "create":
    status = cukeep.cukeep_handle_create(0, sys.argv[3].encode(), ctypes.byref(handle))
else:
    library, native = ctypes.CDLL("libcutensornet.so.2"), ctypes.c_void_p()
    assert library.cutensornetCreate(ctypes.byref(native)) == 0
    # This form of adoption looks at the destructor's result. The destructor ignores the extra argument.
    process = ctypes.c_uint64(0)
    status = cukeep.cukeep_handle_adopt_with(process, native, library.cutensornetDestroy, None, 0, ctypes.byref(handle))

seen = {"status": status, "code": cukeep.cukeep_last_vendor_code(), "error": cukeep.cukeep_last_error().decode()}
assert cukeep.cukeep_destroy(handle) == 0

Counters = ctypes.c_uint64 * 7
counters = Counters(ctypes.sizeof(Counters))
assert cukeep.cukeep_get_counters(counters) == 0
_, live, released, _, _, failed, _ = counters
print(json.dumps(seen | {"live": live, "released": released, "failed": failed}))
