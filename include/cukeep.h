/* cukeep owns CUDA streams, library handles and allocators, so that destroy is always safe to call.
 *
 * A first program, which needs no GPU:  cc first.c $(pkg-config --cflags --libs cukeep)
 *
 *     #include <cukeep.h>
 *     #include <stdio.h>
 *
 *     static void close_file(void *file) { fclose((FILE *)file); }
 *
 *     int main(void) {
 *         const cukeep_runtime process = {0};
 *         cukeep_handle file;
 *         void *native;
 *
 *         // cukeep owns the pointer from here on, and the program holds an id.
 *         if (cukeep_handle_adopt(process, tmpfile(), close_file, 0, &file) != CUKEEP_OK ||
 *             cukeep_handle_native(file, &native) != CUKEEP_OK) {
 *             fprintf(stderr, "%s\n", cukeep_last_error());
 *             return 1;
 *         }
 *         fputs("some work\n", (FILE *)native);
 *
 *         cukeep_handle_destroy(file);                           // calls close_file
 *         puts(cukeep_status_name(cukeep_handle_destroy(file))); // only prints CUKEEP_ERROR_STALE
 *         return 0;
 *     }
 *
 * The rules below hold for every function. The sections after them each cover one subject.
 *
 * IDS. A program names an object by a 64-bit id, never by a pointer. Id 0 is null. Whoever is given an id owns it and
 * destroys it once, and cukeep_clone issues another id for the same object. A second destroy returns STALE and harms
 * nothing. These comments leave the prefix CUKEEP_ERROR_ out of a status's name.
 *
 * RELEASE. To release an object is to run its native destructor. That happens once the object has no id, no dependant
 * and no call in progress, so children go before their parents in whatever order their ids are destroyed. A destroy
 * never prints or aborts. Its status is about the id alone, so it is OK after a reset, a shutdown or a failed
 * destructor. A finalizer calls cukeep_drop instead, which obeys the policy that a handle was adopted with
 * (CUKEEP_RELEASE_*). A destructor must not throw. Any object that it destroys is released after it returns.
 *
 * THE QUEUE. A release that cannot run now is queued. Unless its object has a policy, it then runs on a helper, which
 * is a thread of cukeep's. Helpers run one destructor at a time. If one takes 50 ms, another helper takes over the
 * queue, up to 16 threads in all. The queue is bounded: while 256 releases are ready for the helpers, creating a
 * handle, stream, event, allocator or buffer waits for up to 10 ms, whatever its own comment says. The waiting thread
 * runs no destructor. If no helper finishes a release in that time, no creation waits again until one has. A creation
 * never waits in a destructor, in a callback or under a hold (cukeep_hold_create).
 *
 * RUNTIMES. Foreign code is any code that cukeep calls, such as a destructor or the driver. A runtime stands for
 * foreign code that can go away: the process, a device, or one that you create. Every object belongs to a runtime, and
 * its foreign code runs only while that runtime is up. After that the object is abandoned, which means that it is
 * counted and never released. Any use of it returns RUNTIME_DOWN.
 *
 * EXIT. cukeep stops calling foreign code before the exit handlers of CUDA and its libraries run. From then on, every
 * destroy and free returns OK and does nothing, and other calls return EXITING. Nothing is released at exit, and the
 * library cannot be unloaded.
 *
 * FORK. A child abandons what it inherited. Destroying or freeing that returns OK and does nothing, and any other use
 * returns FORKED. The child can create objects on the host and adopt pointers. It can use CUDA only if its parent
 * never did.
 *
 * THREADS. Any function may be called on any thread. No lock is held while foreign code runs, so destructors and
 * callbacks may call cukeep. A "bounded" wait lasts two seconds, or as set by cukeep_set_wait_limit. "Never blocks"
 * means that a call waits for no stream, and for no foreign code on another thread. That has two exceptions. A thread's
 * first call takes the dynamic loader's lock, unless it is an accessor or only queues. And if another thread destroys
 * an object during a call on it, that call may end by releasing the object.
 *
 * ARGUMENTS. A pointer must be NULL or valid, and a function must be callable until its runtime is down. Outputs come
 * last, and are written only on success. Flags of 0 give the default. A struct with a struct_size only ever grows.
 * After a failure, cukeep_last_error has the cause in words. At most 33,554,431 ids and objects without ids can exist
 * at once.
 *
 * NOT PROMISED. cukeep cannot make these safe:
 * - a native pointer that is used after its last id is destroyed;
 * - memory that is used on a stream which was never declared for it;
 * - a device reset that races with a call, or pthread_cancel inside a call;
 * - a host so full that cukeep's own records outgrow its reserve of up to 16 MiB;
 * - a capture on a stream that cukeep has never seen, or one that begins while a release is running, unless a hold
 *   covers it;
 * - a capture that begins while another thread takes that stream's blocks from a pool.
 *
 * Generated from src/ffi by `cargo run --example generate`. SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef CUKEEP_H
#define CUKEEP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ==== Ids and device numbers ====================================================================================== */

/* The host as a device. A device from 0 up is a CUDA ordinal. */
#define CUKEEP_HOST (-1)

/* Wherever a device is taken: that of the calling thread's current CUDA context at the time of the call, or device 0
 * if none is current. It is never the host. -2 is CUDA's invalid device, and is refused. */
#define CUKEEP_CURRENT_DEVICE (-3)

/* Foreign code that can go away: an interpreter, a plugin, a device's context. Null is the process. */
typedef struct {
    uint64_t id;
} cukeep_runtime;

/* A vendor library's handle, or any pointer with a destructor. */
typedef struct {
    uint64_t id;
} cukeep_handle;

/* An in-order queue of work on a device. Null is the default stream of the device that another argument names. */
typedef struct {
    uint64_t id;
} cukeep_stream;

/* A point in a stream. */
typedef struct {
    uint64_t id;
} cukeep_event;

/* A source of memory, or a layer on top of others. */
typedef struct {
    uint64_t id;
} cukeep_allocator;

/* Memory with an id. */
typedef struct {
    uint64_t id;
} cukeep_buffer;

/* While one lives, releases queue. */
typedef struct {
    uint64_t id;
} cukeep_hold;

/* ==== Statuses ==================================================================================================== */

typedef int32_t cukeep_status;

#define CUKEEP_OK 0

/* This id was destroyed earlier. */
#define CUKEEP_ERROR_STALE 1

/* Never issued here, or of another kind. */
#define CUKEEP_ERROR_INVALID_ID 2

#define CUKEEP_ERROR_INVALID_ARGUMENT 3

#define CUKEEP_ERROR_EXITING 4

/* It belongs to the parent process. */
#define CUKEEP_ERROR_FORKED 5

/* Its runtime was shut down, or its device reset. */
#define CUKEEP_ERROR_RUNTIME_DOWN 6

/* There is no such driver, device or library. */
#define CUKEEP_ERROR_UNAVAILABLE 7

#define CUKEEP_ERROR_OUT_OF_MEMORY 8

/* The driver or a library failed. cukeep_last_vendor_code has its own code. */
#define CUKEEP_ERROR_VENDOR 9

/* The call would wait for itself or for a hold, or it timed out. */
#define CUKEEP_ERROR_BUSY 10

/* A bug in cukeep, caught. */
#define CUKEEP_ERROR_INTERNAL 11

/* ==== The version, errors, counters and settings ================================================================== */

/* The version of this header. cukeep_version gives the library's, in the form of CUKEEP_VERSION. */
#define CUKEEP_VERSION_MAJOR 0

#define CUKEEP_VERSION_MINOR 2

#define CUKEEP_VERSION_PATCH 0

#define CUKEEP_VERSION 2000

/* Counts of objects, not of ids: handles, streams, events, allocators, buffers and cukeep_malloc's allocations.
 * They are exact when no other thread is at work, and start from zero in a forked child. */
typedef struct {
    /* Set this to sizeof(cukeep_counters). */
    size_t struct_size;
    /* Created, and not yet counted as released, abandoned or failed. */
    uint64_t live;
    uint64_t released;
    /* Waiting in the release queue. They are still live. */
    uint64_t queued;
    /* Never to be released, because their runtime went down first. */
    uint64_t abandoned;
    /* Releases that the driver, a library or a destructor reported as failed. */
    uint64_t failed;
    /* Destroys that returned CUKEEP_ERROR_STALE. */
    uint64_t stale_destroys;
} cukeep_counters;

typedef struct {
    /* Set this to sizeof(cukeep_vendor_error). */
    size_t struct_size;
    /* The driver's, the library's or the destructor's own code; errno for a log; 0 if nothing has failed. */
    int32_t code;
    char message[256];
} cukeep_vendor_error;

/* The library's version: major * 1000000 + minor * 1000 + patch. */
uint32_t cukeep_version(void);

/* A status's name, such as "CUKEEP_ERROR_STALE", as a static string. Never NULL. */
const char *cukeep_status_name(cukeep_status status);

/* This thread's latest failure in words, or "". Never NULL. The text is cukeep's, and the thread's next failure
 * overwrites it. */
const char *cukeep_last_error(void);

/* The driver's or library's own code in this thread's latest failure, or 0 if it had none. */
int32_t cukeep_last_vendor_code(void);

/* The first failure of the driver, a library, a destructor or a log, on any thread. Running out of memory is not
 * one. This is where a release that failed is explained. Works at exit. */
cukeep_status cukeep_get_first_vendor_error(cukeep_vendor_error *out);

/* Works at exit. */
cukeep_status cukeep_get_counters(cukeep_counters *out);

/* Sets how long a bounded wait lasts, for the whole process. It starts as CUKEEP_WAIT_LIMIT_MS, or 2000. */
cukeep_status cukeep_set_wait_limit(uint32_t milliseconds);

/* Makes this thread's waits interruptible, as an interpreter needs for Ctrl-C. Until it is set to NULL, a call that
 * waits for a stream, an event, the queue or another thread calls `hook` about every 20 ms, with no lock held. Any
 * result but 0 ends the wait as a timeout would, or with BUSY. The hook may call cukeep, and must return. Destructors
 * and callbacks do not inherit it. Never blocks. */
cukeep_status cukeep_set_wait_hook(int32_t (*hook)(void));

/* 1 once exit has begun, else 0. The answer can change at any moment: to call a runtime safely, use
 * cukeep_runtime_enter. */
int32_t cukeep_is_exiting(void);

/* ==== Ids of any kind: destroying, cloning, dependencies and holds ================================================ */

/* Destroys an id of any kind, and releases whatever it was the last to keep alive. OK the first time, then STALE;
 * INVALID_ID for what was never issued. Blocks for as long as the destructors do. Releases are queued instead
 * inside a stream callback, under a hold, during a capture, for what a stream is still using, and for a handle that
 * only another thread may release. A free into a pool runs no foreign code, so only a declared stream delays it. */
cukeep_status cukeep_destroy(uint64_t id);

/* The call for a finalizer. It destroys an id of any kind, and never sets the last error. For a handle that was
 * adopted with CUKEEP_RELEASE_INLINE, or by this thread with CUKEEP_RELEASE_THIS_THREAD, it runs the destructor as
 * cukeep_destroy would. It then does what cukeep_poll would, but asks only a few streams, in turn. For anything else
 * it is cukeep_destroy_later. */
cukeep_status cukeep_drop(uint64_t id);

/* Destroys an id at once and queues any release, whatever its policy. Calls no foreign code, never blocks and leaves
 * the last error alone: this is the call for CUDA's own callbacks, and wherever no destructor may run. A free
 * into a pool happens at once, unless it meets a log or a lock that another thread holds. */
cukeep_status cukeep_destroy_later(uint64_t id);

/* cukeep_destroy_later of an id cast to a pointer, for ffi.gc and the like. */
void cukeep_finalize(void *id);

/* Runs the queued releases that are left to this thread, or to any thread of the program's, and waits for nothing
 * else. One that a stream or a capture still holds up stays queued. Under a hold and inside a destructor or a stream
 * callback it does nothing. */
cukeep_status cukeep_poll(void);

/* Blocks until every release queued so far has run, and runs some of them itself. It skips those that are left to
 * other threads. BUSY under a hold, inside a destructor or callback, and when a capture outlasts the bounded wait. */
cukeep_status cukeep_flush(void);

/* cukeep_flush with a time limit, after which it is BUSY and the rest stays queued. Only a destructor that no helper
 * can run for it, such as an inline one, can make it take longer. */
cukeep_status cukeep_flush_for(uint32_t milliseconds);

/* Issues another id for the same object, which the caller owns. Never blocks. */
cukeep_status cukeep_clone(uint64_t id, uint64_t *out);

/* Makes `child` keep `parent` alive, so that it is released first. The caller keeps both ids. Repeating it adds
 * nothing, and a cycle is INVALID_ARGUMENT. Constant time for a child without dependants; never blocks. */
cukeep_status cukeep_depend(uint64_t child, uint64_t parent);

/* Removes an edge that cukeep_depend made; any other is INVALID_ARGUMENT. Never blocks. */
cukeep_status cukeep_undepend(uint64_t child, uint64_t parent);

/* The device that an object is on. INVALID_ARGUMENT if it is on none. Never blocks. */
cukeep_status cukeep_get_device(uint64_t id, int32_t *out);

/* Makes every release in the process queue until the hold's ids, which the caller owns, are destroyed in any way.
 * Frees into a pool go on, since they call nothing. Waits, bounded, for releases running on other threads, else BUSY. */
cukeep_status cukeep_hold_create(cukeep_hold *out);

/* cukeep_destroy for a hold. */
cukeep_status cukeep_hold_destroy(cukeep_hold hold);

/* ==== Runtimes ==================================================================================================== */

/* The runtime's objects are never released. */
#define CUKEEP_SHUTDOWN_ABANDON 0

/* The runtime's objects are released now, children first. */
#define CUKEEP_SHUTDOWN_RELEASE 1

/* Names something whose code can go away, such as an interpreter or a plugin. The caller owns the id, and `name` is
 * copied. There are no flags yet. Never blocks. */
cukeep_status cukeep_runtime_create(const char *name, uint32_t flags, cukeep_runtime *out);

/* cukeep_runtime_create for a runtime that lies inside `outer`, whose id stays the caller's. A shutdown of `outer`
 * shuts it down too, and its own leaves `outer` up. Inside a device's runtime it is on that device: its destructors
 * and callbacks, which may be ctypes or cffi callbacks, run with that context current, and a reset ends it, so create
 * it anew then. To have it end with a further runtime, such as an interpreter's, make it cukeep_depend on that. */
cukeep_status cukeep_runtime_create_in(cukeep_runtime outer, const char *name, uint32_t flags, cukeep_runtime *out);

/* cukeep_destroy for a runtime. It does not shut the runtime down. */
cukeep_status cukeep_runtime_destroy(cukeep_runtime runtime);

/* Refuses new calls into a runtime, waits (bounded) for those in progress, and then releases or abandons its objects
 * and all that depend on them. Their ids stay the callers' to destroy; any other use is RUNTIME_DOWN.
 *
 * OK means that no other thread is running the runtime's code through cukeep, or ever will, and its libraries are
 * no longer kept loaded. After a timeout, and for RELEASE under a hold or inside a destructor or callback, it abandons
 * and returns BUSY. What a CUDA graph keeps is waited for, and so abandoned if the graph lives on. It may be repeated.
 * The null runtime takes every runtime with it and begins exit. Takes time linear in the most ids that have been live
 * at once. */
cukeep_status cukeep_runtime_shutdown(cukeep_runtime runtime, uint32_t mode);

/* For a binding that keeps its own pointers. After OK, exit and the runtime's shutdown wait (bounded) until this
 * thread calls cukeep_runtime_leave, so the runtime can be called in between. After any other status, do not call
 * it and do not leave. Calls nest. For a device's runtime it notices a reset. Never blocks. */
cukeep_status cukeep_runtime_enter(cukeep_runtime runtime);

/* Ends this thread's latest cukeep_runtime_enter with the same id, even if that id has been destroyed since. Works at
 * exit. Never blocks. */
cukeep_status cukeep_runtime_leave(cukeep_runtime runtime);

/* ==== Devices ===================================================================================================== */

/* The number of CUDA devices: OK and 0 without a driver. Loads the driver, which can take seconds, and after which
 * a forked child cannot use CUDA. Creates no context. */
cukeep_status cukeep_device_count(int32_t *out);

/* An id, which the caller owns, for the runtime of the host device or of a CUDA device's primary context. What is
 * adopted into the latter is released with that context current. After a reset or a shutdown it names a new runtime.
 * Blocks while the context is created, as does the first call of any kind that names a device. */
cukeep_status cukeep_device_runtime(int32_t device, cukeep_runtime *out);

/* Asks the driver about a device now. RUNTIME_DOWN if this call is the one that notices a reset, after which every
 * id of the old context says so too; VENDOR if the device has faulted. Creates no context and does not block. */
cukeep_status cukeep_device_check(int32_t device);

/* Gives back all that a device keeps idle: returned handles and streams, and the idle chunks of every pool. Blocks
 * and queues as cukeep_allocator_trim does. */
cukeep_status cukeep_device_trim(int32_t device);

/* ==== Handles: those of the vendor libraries, and adopted pointers ================================================ */

/* Flags of cukeep_handle_adopt and cukeep_handle_adopt_with, of which at most one may be given. They say where the
 * destructor runs. Without one, a drop queues the release and the destructor runs on any thread.
 *
 * A drop releases now, and the destructor never runs on a thread of cukeep's or the driver's. A release that has to be
 * queued is left to the thread that let the handle go: to its next cukeep_poll, flush, inline drop, cukeep_destroy of
 * a hold, creation of a library's handle, or allocation that runs out of memory. If that thread is not the program's,
 * or has ended, such a call on any thread takes it. */
#define CUKEEP_RELEASE_INLINE 1

/* As inline on the thread that adopts the handle. On any other, the release is queued for that thread, or abandoned if
 * the thread has ended or another shuts the handle's runtime down. */
#define CUKEEP_RELEASE_THIS_THREAD 2

/* As inline, but only after a destroy or a releasing shutdown. Of the calls that end the ids of the handle and of its
 * dependants, the last decides: after a drop, cukeep_destroy_later, cukeep_free_later or cukeep_finalize, the handle
 * is abandoned. */
#define CUKEEP_RELEASE_EXPLICIT 4

/* Runs where the handle's release policy says, and must not throw. */
typedef void (*cukeep_destructor)(void *native);

/* Creates a handle of "cublas", "cublaslt", "cusolver" (dense), "cusparse", "curand" (the default generator), "cufft"
 * (an empty plan), "cudnn", "cutensor", "custatevec" or "cutensornet". The caller owns the id. Blocks: it first runs
 * the queued releases of the device's handles, the library may take seconds to start, and if memory is short it makes
 * room as cukeep_buffer_create does. */
cukeep_status cukeep_handle_create(int32_t device, const char *library, cukeep_handle *out);

/* Like cukeep_handle_create, but takes an idle handle from the device's cache if there is one, and the release
 * returns it there, on the default stream. Put back any other setting that you change. The cache keeps four handles
 * of a library; those of curand and cufft, and any that was given memory, are destroyed instead. */
cukeep_status cukeep_handle_lease(int32_t device, const char *library, cukeep_handle *out);

/* Takes ownership of `native`, unless it fails. The caller owns the id. With a NULL destructor the pointer is only
 * borrowed. The library that holds the destructor stays loaded until a shutdown of the runtime returns OK; one that
 * lies in no library (a ctypes or cffi callback) needs a runtime from cukeep_runtime_create. `flags` is 0 or one of
 * CUKEEP_RELEASE_*. Blocks behind the dynamic loader, the first time that it sees a destructor. */
cukeep_status cukeep_handle_adopt(cukeep_runtime runtime,
                                  void *native,
                                  cukeep_destructor destructor,
                                  uint32_t flags,
                                  cukeep_handle *out);

/* cukeep_handle_adopt for a destructor that takes a context and can fail. A result other than 0 is counted and kept
 * as a vendor error. `context` stays the caller's, and must be valid until the destructor runs. */
cukeep_status cukeep_handle_adopt_with(cukeep_runtime runtime,
                                       void *native,
                                       int32_t (*destructor)(void *native, void *context),
                                       void *context,
                                       uint32_t flags,
                                       cukeep_handle *out);

/* For a binding that has adopted a handle with flags 0, whose native destructor may call back into an interpreter.
 * Once that runtime is shut down, or if it is already, no helper starts the destructor, and the shutdown waits
 * (bounded) for one that has. Unlike adoption into the runtime, this leaves the handle usable, and a destroy or a
 * flush still releases it. Never blocks. */
cukeep_status cukeep_handle_set_interpreter(cukeep_handle handle, cukeep_runtime interpreter);

/* Declares that a stream, of any device, uses the handle, as a kernel does a texture. The handle depends on the
 * stream, as by cukeep_depend, and its release waits until the stream has done the work that it had by then. A null
 * stream is the default stream of the handle's device. If the stream is capturing, the use is its graph's instead: the
 * graph keeps the handle, and the workspace that it has now, until the graph, its clones and their instances are gone.
 * Never blocks. In a host function it sees no capture. */
cukeep_status cukeep_handle_use_on(cukeep_handle handle, cukeep_stream stream);

/* cukeep_destroy for a handle. */
cukeep_status cukeep_handle_destroy(cukeep_handle handle);

/* Ends the id and gives the native pointer to the caller, who must then destroy it: no destructor runs, whatever the
 * policy, and a leased handle does not return to its cache. The handle counts as released, and lets go of what it
 * depends on, which blocks as cukeep_destroy does.
 *
 * A failure changes nothing. It is BUSY while another id, a dependant (also a queued one), a CUDA graph or a call on
 * another thread holds the handle, or a stream that was declared to use it has any work left. It is INVALID_ARGUMENT
 * for a snapshot, and while a created handle has a workspace, an allocator or a stream other than a default one. */
cukeep_status cukeep_handle_detach(cukeep_handle handle, void **out);

/* The native pointer, borrowed for as long as an id of the handle lives. For cufft it holds the int. Never blocks. */
cukeep_status cukeep_handle_native(cukeep_handle handle, void **out);

/* Sets the stream of a created handle, which then depends on it instead of the one before. The caller keeps both ids.
 * A workspace stays bound, and the new stream waits for the old one's use of it and of memory from the handle's
 * allocator. If the new stream is capturing, its graph waits instead, so set the stream again for work after the
 * capture. Never blocks. */
cukeep_status cukeep_handle_set_stream(cukeep_handle handle, cukeep_stream stream);

/* Sets the workspace of a cublas, cufft or custatevec handle, which then depends on it instead of the one before.
 * Null takes it away. INVALID_ARGUMENT if that leaves the handle less than it needs: a cufft plan that has been made
 * needs its work area, and custatevec its default size, or none if it has an allocator. The caller keeps both ids.
 * Blocks only to release the old workspace. */
cukeep_status cukeep_handle_set_workspace(cukeep_handle handle, cukeep_buffer buffer);

/* Makes a custatevec or cutensornet handle allocate from `allocator`, on which it then depends instead of the one
 * before. What it has allocated already goes back where it came from. The caller keeps both ids. Blocks only to
 * release the old allocator. */
cukeep_status cukeep_handle_set_allocator(cukeep_handle handle, cukeep_allocator allocator);

/* Names the file to load a library from, and overrides CUKEEP_<LIBRARY>_PATH. Without either, a copy that is already
 * loaded is used, else the CUDA 13 and then the CUDA 12 soname. NULL forgets the path. BUSY once the library has been
 * loaded from elsewhere. Both strings stay the caller's. Never blocks. */
cukeep_status cukeep_library_set_path(const char *library, const char *path);

/* ==== Streams ===================================================================================================== */

/* The stream does not synchronize with CUDA's legacy default stream. No host stream does. */
#define CUKEEP_STREAM_NON_BLOCKING 1

/* For cukeep_stream_borrow and cukeep_stream_adopt: use the CUDA device that `native` belongs to, which
 * cukeep_get_device then tells. A token belongs to the current context's device, or to `device` if none is current. */
#define CUKEEP_STREAM_FIND_DEVICE 2

/* For cukeep_stream_borrow, where programs use memory on other streams without declaring it, as PyTorch's may. A block
 * that is freed into a pool on this id serves only this id again, until the pool cannot grow or is trimmed. Any other
 * reuse then waits for all the device's work, behind one event. That event breaks a capture on a stream that cukeep
 * does not know, and before CUDA 12.5 it is a synchronize. Each such borrow counts as a stream of its own. */
#define CUKEEP_STREAM_WHOLE_DEVICE 4

/* Creates a stream. The caller owns the id. `priority` is CUDA's: 0 is the default and lower runs sooner; the host
 * ignores it. Does not block. */
cukeep_status cukeep_stream_create(int32_t device, uint32_t flags, int32_t priority, cukeep_stream *out);

/* Like cukeep_stream_create, but takes an idle stream from the device's pool if there is one, and the release returns
 * it there. The pool keeps 32 streams. */
cukeep_status cukeep_stream_lease(int32_t device, uint32_t flags, int32_t priority, cukeep_stream *out);

/* Wraps a stream of the device's primary context, or a default stream's token (NULL, CU_STREAM_LEGACY or
 * CU_STREAM_PER_THREAD). The caller owns the id. `native` is never destroyed, and must outlive its ids and their
 * dependants, queued and abandoned ones too: flush before destroying it. A green context's stream is refused, as
 * is a token while a green context is current. It takes two flags, CUKEEP_STREAM_FIND_DEVICE and
 * CUKEEP_STREAM_WHOLE_DEVICE. Does not block.
 *
 * Other streams get the blocks that it has freed behind an event, which its release records. If its last reference is
 * an id that is dropped, there is no such event and they get them late, so prefer a destroy. */
cukeep_status cukeep_stream_borrow(int32_t device, void *native, uint32_t flags, cukeep_stream *out);

/* Like cukeep_stream_borrow, but takes ownership of a CUDA stream, unless it fails. */
cukeep_status cukeep_stream_adopt(int32_t device, void *native, uint32_t flags, cukeep_stream *out);

/* cukeep_destroy for a stream. It does not wait for pending work, which still runs. */
cukeep_status cukeep_stream_destroy(cukeep_stream stream);

/* The CUstream, borrowed for as long as an id of the stream lives. For the host, a token that can be borrowed.
 * Never blocks. */
cukeep_status cukeep_stream_native(cukeep_stream stream, void **out);

/* Blocks until the stream has done its work. BUSY during a capture and in the stream's own callback. */
cukeep_status cukeep_stream_synchronize(cukeep_stream stream);

/* Sets `done` to 1 if the stream has done its work, else to 0, as it is during a capture. Never blocks. */
cukeep_status cukeep_stream_query(cukeep_stream stream, int32_t *done);

/* Runs `function(argument)` on another thread, in the stream's order, at most once: not if `runtime` is down or the
 * device has faulted by then. The function is kept loaded or refused as a destructor is, and refused during a capture.
 * On a CUDA stream it may make no CUDA call. It may destroy anything. Does not block. */
cukeep_status cukeep_stream_enqueue(cukeep_stream stream,
                                    cukeep_runtime runtime,
                                    void (*function)(void *argument),
                                    void *argument);

/* Makes the stream's later work wait for what the event has recorded so far. Never blocks. */
cukeep_status cukeep_stream_wait_event(cukeep_stream stream, cukeep_event event);

/* Copies in the stream's order, between any memory that its device can reach. Both ranges must stay valid until the
 * stream has passed the copy, as a buffer of this stream does. CUDA may block for host memory that is not pinned. */
cukeep_status cukeep_stream_copy(cukeep_stream stream, void *destination, const void *source, size_t size);

/* Sets `size` bytes to `value` in the stream's order. The range must stay valid until then. Does not block. */
cukeep_status cukeep_stream_fill(cukeep_stream stream, void *destination, uint8_t value, size_t size);

/* ==== Events ====================================================================================================== */

/* The event notes the time, for cukeep_event_elapsed. */
#define CUKEEP_EVENT_TIMING 1

/* A thread that waits for the event sleeps instead of spinning, as it always does for the host's. */
#define CUKEEP_EVENT_BLOCKING 2

/* Creates an event, which counts as done until it is recorded. The caller owns the id. Does not block. */
cukeep_status cukeep_event_create(int32_t device, uint32_t flags, cukeep_event *out);

/* Wraps a CUevent of the device's primary context. The caller owns the id. `native` is never destroyed, and must
 * outlive the calls on its ids. The driver cannot be asked about an event, so `device` is trusted, and `flags` says
 * how the event was created. Does not block. */
cukeep_status cukeep_event_borrow(int32_t device, void *native, uint32_t flags, cukeep_event *out);

/* Like cukeep_event_borrow, but takes ownership of the event, unless it fails. */
cukeep_status cukeep_event_adopt(int32_t device, void *native, uint32_t flags, cukeep_event *out);

/* cukeep_destroy for an event. Streams that wait for it still do. */
cukeep_status cukeep_event_destroy(cukeep_event event);

/* The CUevent, borrowed for as long as an id of the event lives. Never blocks. */
cukeep_status cukeep_event_native(cukeep_event event, void **out);

/* Makes the event stand for the work given so far to a stream of its device. Never blocks. */
cukeep_status cukeep_event_record(cukeep_event event, cukeep_stream stream);

/* Blocks until the recorded work is done. */
cukeep_status cukeep_event_synchronize(cukeep_event event);

/* Sets `done` to 1 if the recorded work is done, else to 0. Never blocks. */
cukeep_status cukeep_event_query(cukeep_event event, int32_t *done);

/* The time between two events made with CUKEEP_EVENT_TIMING. BUSY unless both are recorded and done. Never blocks. */
cukeep_status cukeep_event_elapsed(cukeep_event start, cukeep_event end, float *milliseconds);

/* ==== Buffers and raw allocations ================================================================================= */

/* Where a buffer lies. The host can read all but CUKEEP_MEMORY_DEVICE. */
#define CUKEEP_MEMORY_HOST 0

#define CUKEEP_MEMORY_DEVICE 1

#define CUKEEP_MEMORY_PINNED 2

#define CUKEEP_MEMORY_MANAGED 3

/* Allocates memory, 256-byte aligned, for use in the order of `stream`. The caller owns the id, and the buffer keeps
 * its allocator and stream alive. Size 0 gives NULL data.
 *
 * On a capturing stream the memory belongs to the graph too. Once freed, a pool's device memory may serve that stream
 * again within the capture; any other reuse waits until the graph, its clones and their instances are gone. The block
 * may be one that the stream freed earlier, so launches must follow that stream's work from before the capture. A
 * driver pool or a callback allocator with no pool on top is INVALID_ARGUMENT there, and the capture stays valid.
 *
 * Blocks only if memory runs out: it then works on the device's queued releases (bounded), calls the out-of-memory
 * hook, trims the device's pools, drops its cached handles, and tries again after each. A full pool of pinned memory
 * waits, with no limit, for the streams of its freed blocks. */
cukeep_status cukeep_buffer_create(cukeep_allocator allocator, size_t size, cukeep_stream stream, cukeep_buffer *out);

/* cukeep_destroy for a buffer. The memory is not reused before the work given to its streams so far is done. */
cukeep_status cukeep_buffer_destroy(cukeep_buffer buffer);

/* The address, borrowed for as long as an id of the buffer lives. Never blocks. */
cukeep_status cukeep_buffer_data(cukeep_buffer buffer, void **out);

/* The size that was asked for. Never blocks. */
cukeep_status cukeep_buffer_size(cukeep_buffer buffer, size_t *out);

/* One of CUKEEP_MEMORY_*. On a CUDA device, an empty buffer and a callback's memory count as the device's. Never
 * blocks. */
cukeep_status cukeep_buffer_memory_kind(cukeep_buffer buffer, uint32_t *out);

/* An id, which the caller owns, for the stream that the buffer was allocated on; null if that was null. Never blocks. */
cukeep_status cukeep_buffer_stream(cukeep_buffer buffer, cukeep_stream *out);

/* Declares that a further stream, of any device, uses the buffer. The buffer keeps it alive, and the free waits for it
 * too. Ordering that use after the allocation is up to the caller. Naming the buffer's own stream delays the reuse of
 * any memory but cukeep's own device memory, which that stream may have again at once. If the stream is capturing, its
 * graph keeps the memory too, until the graph, its clones and their instances are gone. Never blocks. In a host
 * function, where it may not ask the driver, it sees no capture.
 *
 * Further borrows of a stream that was declared do not pile up: one is kept only if it has a dependency by then. */
cukeep_status cukeep_buffer_use_on(cukeep_buffer buffer, cukeep_stream stream);

/* cukeep_buffer_create for a caller who wants only a pointer, and owns it until cukeep_free. */
cukeep_status cukeep_malloc(cukeep_allocator allocator, size_t size, cukeep_stream stream, void **out);

/* Frees a pointer from cukeep_malloc in the order of `stream`, which must come after the allocation and every
 * undeclared use, as for cuMemFreeAsync. A null or destroyed stream means the allocation's own. Follows the rules of
 * cukeep_destroy. NULL is OK; an unknown or freed pointer is INVALID_ARGUMENT, and OK in a forked child. A pointer has
 * no generation: once its address is reused, a second free cannot be told from the new owner's. */
cukeep_status cukeep_free(void *pointer, cukeep_stream stream);

/* cukeep_free by the rules of cukeep_destroy_later. */
cukeep_status cukeep_free_later(void *pointer, cukeep_stream stream);

/* cukeep_buffer_use_on for a pointer from cukeep_malloc. */
cukeep_status cukeep_use_on(void *pointer, cukeep_stream stream);

/* Sets the process's one hook for when memory runs out, such as a garbage collection; NULL removes it. It runs on the
 * allocating thread with no lock held and may call cukeep, but is not run from inside a destructor or callback, for
 * a request that can never fit, or once `runtime` is down. It is kept loaded or refused as a destructor is. `context`
 * stays the caller's. Does not block, so a hook that has been replaced may still be running. */
cukeep_status cukeep_set_out_of_memory_hook(cukeep_runtime runtime, void (*hook)(void *context), void *context);

/* ==== Sources of memory, pools, and the default allocator ========================================================= */

/* The callbacks order reuse by the stream that they are given, so `deallocate` need not wait for it. */
#define CUKEEP_CALLBACK_STREAM_ORDERED 1

typedef struct {
    /* The largest size that goes to this bin. */
    size_t size;
    cukeep_allocator allocator;
} cukeep_bin;

/* The device's plain memory: cuMemAlloc, or the C library's on the host.
 *
 * For this and every cukeep_allocator_create_*: the caller owns the new id and keeps those of the upstreams, which the
 * new allocator keeps alive. All are on one device. Only a reservation blocks, as cukeep_buffer_create does. */
cukeep_status cukeep_allocator_create(int32_t device, cukeep_allocator *out);

/* Page-locked host memory, ordered by the streams of a CUDA device. On CUKEEP_HOST, ordinary memory that pools treat
 * as pinned. */
cukeep_status cukeep_allocator_create_pinned(int32_t device, cukeep_allocator *out);

/* Managed memory. On CUKEEP_HOST, plain memory. */
cukeep_status cukeep_allocator_create_managed(int32_t device, cukeep_allocator *out);

/* Device memory through the driver's virtual memory calls, in whole pages. A pool on top of it grows within one range
 * of addresses, so its free neighbours always merge. cuIpcGetMemHandle cannot share such memory. UNAVAILABLE on the
 * host, and where the driver or the device lacks those calls. */
cukeep_status cukeep_allocator_create_virtual(int32_t device, cukeep_allocator *out);

/* A new pool of the CUDA driver's own, which at each synchronization gives back what it has idle beyond
 * `release_threshold` bytes. UNAVAILABLE on the host. */
cukeep_status cukeep_allocator_create_driver_pool(int32_t device, size_t release_threshold, cukeep_allocator *out);

/* The caller's own allocate and free, in `runtime`. They get the native stream, run on any thread with the device
 * current and no lock held, and may call cukeep. NULL from `allocate` is out of memory; if it returns less than
 * 256-byte alignment, cukeep asks for more and aligns. Unless a flag says otherwise, `deallocate` is called only when
 * the stream has passed the free. They are kept loaded or refused as a destructor is. `context` stays the caller's: to
 * tie it to the allocator, adopt it and cukeep_depend. */
cukeep_status cukeep_allocator_create_callback(int32_t device,
                                               cukeep_runtime runtime,
                                               void *(*allocate)(void *context, size_t size, void *stream),
                                               void (*deallocate)(void *context,
                                                                  void *pointer,
                                                                  size_t size,
                                                                  void *stream),
                                               void *context,
                                               uint32_t flags,
                                               cukeep_allocator *out);

/* A stream-ordered pool that reserves `initial` bytes now and grows up to `maximum` (0: no limit). Allocating and
 * freeing take amortized constant time. A block is reused at once on the stream that freed it, and elsewhere behind
 * an event. A pinned block is not reused at all until its stream has passed the free, since the host writes it at
 * once: the pool grows instead, and if it cannot, the allocation blocks until then, past the wait limit too. */
cukeep_status cukeep_allocator_create_pool(cukeep_allocator upstream,
                                           size_t initial,
                                           size_t maximum,
                                           cukeep_allocator *out);

/* A pool of one reservation, which is never grown or trimmed. */
cukeep_status cukeep_allocator_create_arena(cukeep_allocator upstream, size_t size, cukeep_allocator *out);

/* A pool whose blocks all have `block_size` bytes; a larger request is OUT_OF_MEMORY. It grows by
 * `blocks_per_chunk` blocks (0: about 2 MiB). */
cukeep_status cukeep_allocator_create_fixed_size(cukeep_allocator upstream,
                                                 size_t block_size,
                                                 size_t blocks_per_chunk,
                                                 cukeep_allocator *out);

/* Sends each request to the smallest of up to 256 bins that holds it, else to `upstream`. `bins` is copied. */
cukeep_status cukeep_allocator_create_binning(cukeep_allocator upstream,
                                              const cukeep_bin *bins,
                                              size_t count,
                                              cukeep_allocator *out);

/* Builds a stack from one line, source first: "managed | pool(1GiB, maximum=50%) | statistics". docs/allocators.md
 * has the grammar. An error names the word and its column. */
cukeep_status cukeep_allocator_create_from_description(int32_t device, const char *description, cukeep_allocator *out);

/* cukeep_destroy for an allocator. It lives on until its last allocation is freed. */
cukeep_status cukeep_allocator_destroy(cukeep_allocator allocator);

/* Makes each pool in a stack give back idle chunks for as long as it keeps `keep` bytes. Blocks as cukeep_destroy
 * does, and queues where that would; a driver pool is then left as it is. */
cukeep_status cukeep_allocator_trim(cukeep_allocator allocator, size_t keep);

/* An id, which the caller owns, for the device's default allocator. Unless one was set, the first call builds it from
 * the description in CUKEEP_ALLOCATOR, or "pool", and blocks as that does. So does the first after a reset. */
cukeep_status cukeep_device_get_allocator(int32_t device, cukeep_allocator *out);

/* Like cukeep_device_get_allocator, but lends cukeep's own id, which the caller must not destroy. It keeps nothing
 * alive, and is STALE or RUNTIME_DOWN as soon as that allocator is no longer the default. So a framework's hook can
 * keep it for all its allocations, and borrow again when one of them says so. */
cukeep_status cukeep_device_borrow_allocator(int32_t device, cukeep_allocator *out);

/* Replaces the device's default allocator; null goes back to CUKEEP_ALLOCATOR. The caller keeps its id. Live
 * allocations still return to the old one. Blocks only to release that. */
cukeep_status cukeep_device_set_allocator(int32_t device, cukeep_allocator allocator);

/* Reads a size as descriptions do: "4GiB" and "4G" are 4 * 2^30, "4 gb" is 4 * 10^9, and "50%" is half of the device's
 * memory. Only a percentage touches the device. */
cukeep_status cukeep_parse_size(int32_t device, const char *text, size_t *out);

/* ==== Adaptors: allocators that add one thing to another allocator ================================================ */

/* Keeps the native stack of each allocation. */
#define CUKEEP_TRACKING_BACKTRACES 1

/* Refuses, as OUT_OF_MEMORY, to have more than `limit` bytes outstanding. All sizes are rounded up to 256. */
cukeep_status cukeep_allocator_create_limiting(cukeep_allocator upstream, size_t limit, cukeep_allocator *out);

/* Counts bytes and allocations, for cukeep_allocator_get_statistics. */
cukeep_status cukeep_allocator_create_statistics(cukeep_allocator upstream, cukeep_allocator *out);

/* Remembers what is outstanding, for cukeep_allocator_list_outstanding. */
cukeep_status cukeep_allocator_create_tracking(cukeep_allocator upstream, uint32_t flags, cukeep_allocator *out);

/* Writes RMM's CSV columns (Thread,Time,Action,Pointer,Size,Stream; times in UTC) to `path`, replacing the file. While
 * another log is writing there, it takes path.1, path.2 and so on. Rows are buffered until a flush, the release or
 * exit, except in a forked child and after cukeep_allocator_unbuffer_log. A full disk fails no allocation:
 * cukeep_allocator_flush_log and the first vendor error report it. */
cukeep_status cukeep_allocator_create_logging(cukeep_allocator upstream, const char *path, cukeep_allocator *out);

/* When the upstream is out of memory, calls `callback` in `runtime`, with no lock held, and tries again unless it
 * returns 0. It is kept loaded or refused as a destructor is. `context` stays the caller's. */
cukeep_status cukeep_allocator_create_failure_callback(cukeep_allocator upstream,
                                                       cukeep_runtime runtime,
                                                       int32_t (*callback)(void *context, size_t size),
                                                       void *context,
                                                       cukeep_allocator *out);

/* Aligns allocations of at least `threshold` bytes to `alignment`, a power of two up to 1 GiB. */
cukeep_status cukeep_allocator_create_aligned(cukeep_allocator upstream,
                                              size_t alignment,
                                              size_t threshold,
                                              cukeep_allocator *out);

/* Prefetches each allocation to the device, on its stream. Memory that is not managed passes unchanged. */
cukeep_status cukeep_allocator_create_prefetch(cukeep_allocator upstream, cukeep_allocator *out);

/* Allocates from `to` when `upstream` is out of memory. */
cukeep_status cukeep_allocator_create_fallback(cukeep_allocator upstream, cukeep_allocator to, cukeep_allocator *out);

/* ==== What allocators can tell ==================================================================================== */

/* In bytes. */
typedef struct {
    /* Set this to sizeof(cukeep_pool_usage). */
    size_t struct_size;
    /* With the freed blocks that a CUDA graph keeps. */
    uint64_t in_use;
    uint64_t reserved;
    /* Costs a search among the free blocks, which a `struct_size` that ends before this field saves. */
    uint64_t largest_free;
} cukeep_pool_usage;

/* In a scope, a current figure is negative if more was freed than allocated. */
typedef struct {
    /* Set this to sizeof(cukeep_statistics). */
    size_t struct_size;
    int64_t current_bytes;
    int64_t peak_bytes;
    int64_t total_bytes;
    int64_t current_count;
    int64_t peak_count;
    int64_t total_count;
} cukeep_statistics;

typedef struct {
    void *pointer;
    size_t size;
} cukeep_allocation;

/* The usage of a pool, an arena or a fixed-size allocator. Never blocks.
 *
 * This and the calls below it use the topmost layer of the right kind in the allocator's stack, and are
 * INVALID_ARGUMENT if there is none. What they fill is the caller's. */
cukeep_status cukeep_allocator_get_pool_usage(cukeep_allocator allocator, cukeep_pool_usage *out);

/* Writes up to `capacity` of the chunks that make up a pool's reserved bytes, by address, and how many there are in
 * all to `count`. Over virtual memory they are the mapped pieces, and a block may span several. Never blocks. */
cukeep_status cukeep_allocator_list_chunks(cukeep_allocator allocator,
                                           cukeep_allocation *list,
                                           size_t capacity,
                                           size_t *count);

/* The figures since the statistics adaptor was created. A free counts when the memory goes back. Never blocks. */
cukeep_status cukeep_allocator_get_statistics(cukeep_allocator allocator, cukeep_statistics *out);

/* Opens a scope that counts from zero, for all threads. Scopes nest 1024 deep. Never blocks. */
cukeep_status cukeep_allocator_push_statistics(cukeep_allocator allocator);

/* Closes the innermost scope and gives its figures, which the scopes around it include. Never blocks. */
cukeep_status cukeep_allocator_pop_statistics(cukeep_allocator allocator, cukeep_statistics *out);

/* Writes up to `capacity` of a tracking adaptor's outstanding allocations, by address, and how many there are in all
 * to `count`. Never blocks. */
cukeep_status cukeep_allocator_list_outstanding(cukeep_allocator allocator,
                                                cukeep_allocation *list,
                                                size_t capacity,
                                                size_t *count);

/* The same for people, with streams and any backtraces. As snprintf does, it writes at most `capacity` bytes with the
 * terminator, and the whole text's length to `length`. Blocks only behind the dynamic loader. */
cukeep_status cukeep_allocator_describe_outstanding(cukeep_allocator allocator,
                                                    char *text,
                                                    size_t capacity,
                                                    size_t *length);

/* Blocks while a logging adaptor writes its buffered rows. VENDOR, with errno as the code, if any write has failed. */
cukeep_status cukeep_allocator_flush_log(cukeep_allocator allocator);

/* Makes a logging adaptor write its buffered rows, and from then on each row at once, so that a crash or _exit loses
 * none. A null allocator means every log of this process, later ones too. Blocks while the rows are written; a failed
 * write is left for cukeep_allocator_flush_log to report. */
cukeep_status cukeep_allocator_unbuffer_log(cukeep_allocator allocator);

/* ==== Labels, snapshots and leak checks =========================================================================== */

/* Each new object keeps the native stack that created it, which takes microseconds. */
#define CUKEEP_DIAGNOSTICS_ORIGINS 1

/* When exit begins, cukeep_describe_leaks is printed to stderr. */
#define CUKEEP_DIAGNOSTICS_LEAKS 2

/* Each destroy that is STALE is reported on stderr. */
#define CUKEEP_DIAGNOSTICS_STRICT 4

/* Sets the process's CUKEEP_DIAGNOSTICS_* flags. They start as the variable CUKEEP_DIAGNOSTICS says, or as 0, with
 * which cukeep prints nothing. Never blocks. */
cukeep_status cukeep_set_diagnostics(uint32_t flags);

/* The flags that are set. */
uint32_t cukeep_get_diagnostics(void);

/* Labels an object of any kind, for snapshots and reports. The label is copied, lasts as long as the object, and is
 * at most 4096 bytes of UTF-8. NULL or "" removes it. Never blocks. */
cukeep_status cukeep_set_label(uint64_t id, const char *label);

/* An object's label, or "". As snprintf does, this and the calls like it write at most `capacity` bytes with the
 * terminator, and the whole text's length to `length`. Never blocks. */
cukeep_status cukeep_get_label(uint64_t id, char *text, size_t capacity, size_t *length);

/* For a binding whose native stack says nothing: replaces an object's origin with text, a frame to a line and the
 * innermost first. Otherwise like cukeep_set_label. */
cukeep_status cukeep_set_origin(uint64_t id, const char *origin);

/* The id that an object was created with, which is the same for all its clones and names it in snapshots. The caller
 * does not own it, and it may have been destroyed. Works after a shutdown too. Never blocks. */
cukeep_status cukeep_get_first_id(uint64_t id, uint64_t *out);

/* Lists every live, queued and abandoned object as JSON, in the format of docs/diagnostics.md. The text is the
 * handle's native pointer, and the caller owns the id.
 *
 * This and the two calls below take time linear in the most ids that have been live at once, and other threads'
 * releases may wait for a part of that. They block only behind the dynamic loader, to name the frames of origins. */
cukeep_status cukeep_snapshot_create(cukeep_handle *out);

/* Says in words what keeps an object alive, or that nothing does. `id` is a live id of it, or its first id even if
 * that was destroyed. The text is written as by cukeep_get_label. */
cukeep_status cukeep_why_alive(uint64_t id, char *text, size_t capacity, size_t *length);

/* Lists in groups the objects that have an id or were abandoned, and those that they hold; not runtimes, nor what is
 * queued or cukeep's own. With a snapshot as `since`, only those that it does not have. The text is written as by
 * cukeep_get_label, and `length` is 0 if there are none. */
cukeep_status cukeep_describe_leaks(cukeep_handle since, char *text, size_t capacity, size_t *length);

#ifdef __cplusplus
}
#endif

#endif
