# Python functions that run inside an allocation.

cdef inline bint may_call_back() noexcept nogil:
    """After an exception the library may try again, but the allocation is over."""
    return Py_IsInitialized() and (caller.error == NULL or caller.purpose == CLOSING)


cdef class CallbackAllocator(Allocator):
    """Memory from allocate(size, stream), given back through deallocate(pointer, size, stream).

    Pointers and native streams are integers. None, 0 or a MemoryError from allocate is out of memory.

    Any other exception from allocate is raised by the Buffer(...) that caused it. The callbacks are let go after the
    last atexit function. If only they own the memory, it goes then too, so do not read it from a __del__ at shutdown.
    """

    def __init__(self, allocate, deallocate, device=0, *, bint stream_ordered=False):
        cdef int32_t ordinal = ordinal_of(device)
        need_callable(allocate)
        need_callable(deallocate)
        cdef Keeper keeper = Keeper((allocate, deallocate))
        cdef cukeep_runtime runtime = keeper.runtime
        cdef cukeep_allocator out = cukeep_allocator(0)
        cdef uint32_t flags = CUKEEP_CALLBACK_STREAM_ORDERED if stream_ordered else 0
        cdef cukeep_status status
        with nogil:
            status = cukeep_allocator_create_callback(
                ordinal, runtime, on_allocate, on_deallocate, <void *>keeper.token, flags, &out
            )
        self.own(status, out.id)
        keeper.tie(self)


cdef void *on_allocate(void *token, size_t size, void *stream) noexcept nogil:
    return run_allocate(token, size, stream) if may_call_back() else NULL


cdef void *run_allocate(void *token, size_t size, void *stream) noexcept with gil:
    cdef Suspended suspended = enter_python()
    cdef void *pointer = call_allocate(token, size, stream, &suspended.caller)
    leave_python(suspended)
    return pointer


cdef void *call_allocate(void *token, size_t size, void *stream, Caller *to) noexcept:
    entry = kept.get(<uintptr_t>token)
    if entry is None:
        return NULL
    try:
        pointer = entry[0](size, <uintptr_t>stream)
        if pointer is not None:
            return <void *>address_of(pointer, "the result of allocate")
    except MemoryError:
        pass
    except BaseException as error:
        pass_up(to, to.purpose == ALLOCATING, error, entry[0])
    return NULL


cdef void on_deallocate(void *token, void *pointer, size_t size, void *stream) noexcept nogil:
    # An allocator that was made while the interpreter ends has no runtime to keep the helpers out, so it never frees.
    if Py_IsInitialized() and not interpreter_has_ended:
        run_deallocate(token, pointer, size, stream)


cdef void run_deallocate(void *token, void *pointer, size_t size, void *stream) noexcept with gil:
    cdef Suspended suspended = enter_python()
    call_deallocate(token, pointer, size, stream, &suspended.caller)
    leave_python(suspended)


cdef void call_deallocate(void *token, void *pointer, size_t size, void *stream, Caller *to) noexcept:
    entry = kept.get(<uintptr_t>token)
    if entry is not None:
        call(entry[1], (<uintptr_t>pointer, size, <uintptr_t>stream), to)


cdef class FailureCallbackAllocator(Allocator):
    """Calls callback(size) when the upstream is out of memory, and tries again if the result is true."""

    def __init__(self, Allocator upstream not None, callback):
        need_callable(callback)
        cdef Keeper keeper = Keeper(callback)
        cdef cukeep_runtime runtime = keeper.runtime
        cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
        cdef cukeep_status status
        with nogil:
            status = cukeep_allocator_create_failure_callback(below, runtime, on_failure, <void *>keeper.token, &out)
        self.own(status, out.id)
        keeper.tie(self)


cdef int32_t on_failure(void *token, size_t size) noexcept nogil:
    return may_call_back() and ask(token, &size)


cdef bint ask(void *token, size_t *size) noexcept with gil:
    cdef Suspended suspended = enter_python()
    cdef bint again = call_to_ask(token, size, &suspended.caller)
    leave_python(suspended)
    return again


cdef bint call_to_ask(void *token, size_t *size, Caller *to) noexcept:
    """Calls the function of a token, with a size if there is one. Returns whether it asks for another try."""
    function = kept.get(<uintptr_t>token)
    try:
        if function is not None and size != NULL:
            return bool(function(size[0]))
        if function is not None:
            function()
    except BaseException as error:
        pass_up(to, to.purpose == ALLOCATING, error, function)
    return False


cdef uintptr_t hook_token = keep(None)


def set_out_of_memory_hook(hook):
    """Sets the process's one hook for when memory runs out, such as gc.collect. None removes it.

    There is none by default. An exception from the hook is raised by the Buffer(...) that caused it.
    """
    if hook is None:
        check(cukeep_set_out_of_memory_hook(cukeep_runtime(0), NULL, NULL))
    else:
        need_callable(hook)
        check_unless_ending(
            cukeep_set_out_of_memory_hook(cukeep_runtime(interpreter()), on_out_of_memory, <void *>hook_token)
        )
    kept[hook_token] = hook


cdef void on_out_of_memory(void *token) noexcept nogil:
    if may_call_back():
        ask(token, NULL)
