/* Controls and probes of the simulated CUDA driver, exported by its libcuda.so.1 beside NVIDIA's entry points.
 *
 * None of these functions is a CUDA call: each may be used on any thread, before cuInit, in a host function or hook,
 * in a forked child and after teardown, and none is counted or fails by injection.
 *
 * A violation is whatever NVIDIA leaves undefined. It writes "cusim: violation: <kind>: <detail>" to stderr and is
 * counted; the call then returns an error. The kinds:
 *
 *   teardown        a call that begins after the driver's teardown at exit, or overlaps it
 *   fork            a call in the forked child of a process that had called cuInit
 *   host-function   a call from a host function, a stream callback or a user object's destructor
 *   dead-handle     a handle of any kind that was destroyed, released, reset or never made
 *   wrong-context   a destroy, a plain free, a kernel launch or a call on a library handle while a context other than
 *                   the object's own, or none, is current
 *   capture         a call that is unsafe during a stream capture, which invalidates the capture
 *   race            two overlapping accesses, one a write, that nothing orders
 *   free-in-use     memory freed or unmapped while a stream may still touch it
 *   bad-access      an access outside any live allocation or mapping, or by a device to memory that is closed to it
 *   bad-free        a free of what is no live allocation of that kind, or an unmap of what is not whole mappings
 *   handler         a library handle that has a memory handler is given another
 *
 * The environment is read when the driver is first used:
 *
 *   CUSIM_DEVICES        number of devices (default 2, at most 16); with 0, cuInit returns CUDA_ERROR_NO_DEVICE
 *   CUSIM_DEVICE_MEMORY  bytes of each device (default 1 GiB)
 *   CUSIM_HANDLE_MEMORY  bytes that a library handle takes (default 1 MiB)
 *   CUSIM_INIT_RESULT    as cusim_set_init_result
 *   CUSIM_STUB           if set, every call returns 34, as in the toolkit's stub
 *   CUSIM_HIDE           as cusim_hide, for one name
 *   CUSIM_TEARDOWN       when teardown is registered: "init" (default, atexit in the first cuInit), "load" (atexit when
 *                        the driver is loaded), "late" (atexit in cusim_register_teardown) or "fini" (.fini_array)
 *
 * Calls are named without their version suffix: "cuMemAlloc", "cuStreamDestroy", "cublasDestroy". A suffix such as
 * "_v2" in a name given here is ignored. Calls of the vendor stand-ins count as calls like the driver's own.
 */
#ifndef CUSIM_SIM_H
#define CUSIM_SIM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Violations ---- */

uint64_t cusim_violation_count(void);
/* "<kind>: <detail>" of the latest violation, or "". Valid until this thread's next call of this function. */
const char *cusim_last_violation(void);
/* With 0, violations are counted but not printed: for a test that expects one. The default is 1. */
void cusim_print_violations(int enabled);

/* ---- Calls ---- */

/* Calls begun so far with this name, failed ones included; with NULL, all calls. */
uint64_t cusim_call_count(const char *name);

#define CUSIM_FAIL_ONCE 0
#define CUSIM_FAIL_FOREVER 1
/* Makes the nth call from now (1 is the next) return `code` and do nothing; with CUSIM_FAIL_FOREVER, all later ones
 * too. With a name, only calls of that name count and fail. A stand-in returns `code` as its own status. There is one
 * plan at a time, and nth = 0 cancels it. cuGetErrorName and cuGetErrorString never count or fail. */
void cusim_fail_call(const char *name, uint64_t nth, int code, int mode);
/* Calls that the latest plan has failed. 0 after a run means that the run made fewer than nth calls. */
uint64_t cusim_failed_call_count(void);

/* Runs hook(argument) on the calling thread at the start of each call of this name, with no lock held. The call is
 * counted and in progress by then, so a hook that blocks holds a thread inside it. NULL removes the hook. */
void cusim_set_hook(const char *name, void (*hook)(void *argument), void *argument);

/* Makes cuGetProcAddress succeed with NULL for this name, as a driver does that lacks it. */
void cusim_hide(const char *name);
/* Makes cuInit return `code` and initialize nothing. 0 restores it. */
void cusim_set_init_result(int code);
/* Registers teardown with atexit now. For CUSIM_TEARDOWN=late. */
void cusim_register_teardown(void);

/* ---- Objects ---- */

#define CUSIM_ALL (-1)
#define CUSIM_STREAM 0
#define CUSIM_EVENT 1
#define CUSIM_DEVICE_MEMORY 2
#define CUSIM_PINNED_MEMORY 3
#define CUSIM_MANAGED_MEMORY 4
#define CUSIM_POOL_MEMORY 5 /* from cuMemAllocAsync or cuMemAllocFromPoolAsync */
#define CUSIM_POOL 6
#define CUSIM_GRAPH 7
#define CUSIM_GRAPH_EXEC 8
#define CUSIM_MODULE 9
#define CUSIM_HANDLE 10 /* of a vendor stand-in */
#define CUSIM_ADDRESS_RANGE 11   /* from cuMemAddressReserve */
#define CUSIM_PHYSICAL_MEMORY 12 /* from cuMemCreate, until it is released and unmapped */

/* Objects of a kind that were created and neither destroyed nor taken by a reset. Contexts, legacy and per-thread
 * streams and default pools are not among them. */
uint64_t cusim_live_count(int kind);
/* One line for each of those objects, or "". Valid until this thread's next call of this function. */
const char *cusim_leaks(void);
/* Whether a live object of this kind has this handle or start address. Handles are reused, the latest freed first. */
int cusim_is_alive(int kind, const void *handle);
/* The flags that a live event was created with, or -1. */
int cusim_event_flags(const void *event);

/* ---- Devices ---- */

/* Bytes taken by plain allocations, physical memory, library handles and what the driver's pools have reserved. A plain
 * allocation of over 1 MiB takes whole pages of 2 MiB. All other sizes are exact. */
size_t cusim_bytes_in_use(int device);
void cusim_set_device_memory(int device, size_t bytes);
/* Whether the device's primary context has ever been active. */
int cusim_context_was_created(int device);
/* The primary context's retains less its releases. */
int cusim_context_retain_count(int device);
/* Faults the device's active primary context with a sticky error such as 700, until it is reset. */
void cusim_inject_fault(int device, int code);

/* Stands for a kernel on `stream` (a CUstream; a token resolves through the current context) that reads or writes
 * these bytes. It is checked for races and bounds and changes no data. During capture it becomes a node. Returns a
 * CUresult: 0 unless the stream is unusable or the access is a violation. */
int cusim_touch(void *stream, const void *pointer, size_t size, int is_write);

/* ---- Handles of the vendor stand-ins. A cufftHandle is passed as (void *)(intptr_t)handle, and may be 0. ---- */

/* Bytes of device memory that each handle created from now on takes. */
void cusim_set_handle_memory(size_t bytes);
/* The CUstream last set, or NULL. */
void *cusim_handle_stream(const void *handle);
/* The workspace last set, or NULL; `size` may be NULL. */
void *cusim_handle_workspace(const void *handle, size_t *size);
/* Sets the least workspace of a cuStateVec handle (default 256), or stands for making a cuFFT plan that needs it. */
void cusim_handle_needs_workspace(const void *handle, size_t bytes);
/* Stands for a library call on the handle's stream: writes the workspace, if one is set, and if a memory handler is
 * set and bytes > 0, allocates that many through it, writes them and frees them. The first such allocation is followed
 * by another that the handle keeps until its destroy. A dead handle, stream or workspace is a violation; any context
 * may be current. Returns a CUresult, which is 2 (out of memory) if the handler failed. */
int cusim_handle_work(const void *handle, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
