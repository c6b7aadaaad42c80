# Functions of the process and of its devices.

HOST = CUKEEP_HOST
CURRENT = CUKEEP_CURRENT_DEVICE
__version__ = f"{cukeep_version() // 1000000}.{cukeep_version() // 1000 % 1000}.{cukeep_version() % 1000}"


cdef bint is_multiprocessing_worker() except -1:
    """A spawned worker imports the main module before it has a parent, but after it has been given its name."""
    process = sys.modules.get("multiprocessing.process")
    return process is not None and (
        process.parent_process() is not None or process.current_process().name != "MainProcess"
    )


# A worker ends by os._exit, or by SIGTERM from its pool. The library sees to a fork that comes after this import.
if is_multiprocessing_worker():
    cukeep_allocator_unbuffer_log(cukeep_allocator(0))


def flush(timeout=None):
    """Waits until every release queued so far has run, except those that are left to other threads.

    After `timeout` seconds it raises BusyError, and the rest stays queued.
    """
    cdef double milliseconds = UINT32_MAX if timeout is None else 1000 * <double>timeout
    if not milliseconds >= 0:
        raise InvalidArgumentError(f"a timeout is None, or 0 or more seconds, not {timeout!r}")
    cdef cukeep_status status
    cdef Caller outer = begin_wait()
    with nogil:
        status = cukeep_flush_for(<uint32_t>(milliseconds + 0.999)) if milliseconds < UINT32_MAX else cukeep_flush()
    end_call(outer, status)


def poll():
    """Runs the queued releases that are left to this thread, and waits for nothing else."""
    cdef cukeep_status status
    with nogil:
        status = cukeep_poll()
    check(status)


def shutdown(*, bint release=False):
    """Runtime.shutdown for the whole process, after which it counts as exiting."""
    shut_down(0, release)


def is_exiting():
    """Whether the process's gate has closed. In an interpreter that ends the usual way, Python is gone by then."""
    return cukeep_is_exiting() != 0


def set_wait_limit(uint32_t milliseconds):
    """Sets how long a bounded wait lasts."""
    check(cukeep_set_wait_limit(milliseconds))


def get_counters():
    """Counts of the process's objects, whichever binding made them."""
    cdef cukeep_counters out
    out.struct_size = sizeof(out)
    check(cukeep_get_counters(&out))
    return _records.Counters(out.live, out.released, out.queued, out.abandoned, out.failed, out.stale_destroys)


def get_first_vendor_error():
    """The first failure of the driver, a library, a destructor or a log, as a VendorError; or None."""
    cdef cukeep_vendor_error out
    out.struct_size = sizeof(out)
    check(cukeep_get_first_vendor_error(&out))
    if out.code == 0:
        return None
    error = _errors.VendorError((<char *>out.message).decode("utf-8", "replace"))
    error.vendor_code = out.code
    return error


def parse_size(text, device=0):
    """The bytes in "4GiB", "4 GB" or "50%". Only a percentage touches the device."""
    return size_of(text, ordinal_of(device))


def device_count():
    """The number of CUDA devices, which is 0 without a driver. After this, a forked child cannot use CUDA."""
    cdef int32_t count = 0
    cdef cukeep_status status
    with nogil:
        status = cukeep_device_count(&count)
    check(status)
    return count


def device_runtime(device=0):
    """The runtime of a device's primary context. What is adopted into it is released with that context current."""
    cdef int32_t ordinal = ordinal_of(device)
    cdef Runtime made = Runtime.__new__(Runtime)
    cdef cukeep_runtime out = cukeep_runtime(0)
    cdef cukeep_status status
    with nogil:
        status = cukeep_device_runtime(ordinal, &out)
    made.own(status, out.id)
    return made


def device_check(device=0):
    """Asks the driver about a device now, and raises if it was reset, has faulted or is not there."""
    cdef int32_t ordinal = ordinal_of(device)
    cdef cukeep_status status
    with nogil:
        status = cukeep_device_check(ordinal)
    check(status)


def device_trim(device=0):
    """Gives back all that a device keeps idle: returned handles and streams, and the idle chunks of every pool."""
    cdef int32_t ordinal = ordinal_of(device)
    cdef cukeep_status status
    cdef Caller outer = begin_wait()
    with nogil:
        status = cukeep_device_trim(ordinal)
    end_call(outer, status)
