// Experiments on the driver itself, where NVIDIA's header is silent or has only been read.
#include "check.h"


namespace gpu {

namespace {

Event new_event() {
    Event event = nullptr;
    MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

Event recorded_on(Stream stream) {
    Event event = new_event();
    MUST(cuEventRecord(event, stream));
    return event;
}

// It keeps what is freed, so that a trim has work to do.
Pool new_pool() {
    if (!has_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)) skip("the device has no memory pools");
    PoolProperties properties{CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE, device_at(0), nullptr, {}};
    Pool pool = nullptr;
    MUST(cuMemPoolCreate(&pool, reinterpret_cast<const CUmemPoolProps_st *>(&properties)));
    unsigned long long everything = ~0ull;
    MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything));
    return pool;
}

Address allocate_from(Pool pool, Stream stream) {
    Address address = 0;
    MUST(cuMemAllocFromPoolAsync(&address, MIB, pool, stream));
    MUST(cuStreamSynchronize(stream));
    return address;
}

Pool pool_with_idle_memory() {
    Pool pool = new_pool();
    Stream stream = new_stream();
    MUST(cuMemFreeAsync(allocate_from(pool, stream), stream));
    MUST(cuStreamSynchronize(stream));
    return pool;
}

unsigned long long id_of(Context context) {
    unsigned long long id = 0;
    MUST(cuCtxGetId(context, &id));
    return id;
}

std::string reset_changes_id() {
    Context before = use_context();
    unsigned long long old_id = id_of(before);
    MUST(cuDevicePrimaryCtxReset(device_at(0)));
    expect(!is_context_active(0), "the context is still active after a reset");
    expect(use_context() == before, "the context has another address after a reset");
    unsigned long long new_id = id_of(before);
    expect(new_id != old_id, "the context kept its id, so a reset can go unnoticed");
    return "inactive, then back at the same address with id " + std::to_string(new_id) + " for " +
           std::to_string(old_id);
}

std::string reset_spares_pools() {
    use_context();
    Pool pool = new_pool();
    Address address = allocate_from(pool, new_stream());
    MUST(cuDevicePrimaryCtxReset(device_at(0)));
    use_context();
    MUST(cuMemFreeAsync(address, LEGACY_STREAM));
    MUST(cuMemPoolDestroy(pool));
    MUST(cuStreamSynchronize(LEGACY_STREAM));
    return "a driver pool's memory was freed, and the pool destroyed, in the next context";
}

// Whether an event recorded on `follower` stays pending while `leader` is stalled. Unless the follower is this
// thread's own stream, another thread records the event, as cukeep's queue would.
bool waits_for(Stream follower, Stream leader, std::chrono::milliseconds patience) {
    Event event = new_event();
    Stall stall(leader, patience + 10s);
    auto record = [&] { MUST(cuEventRecord(event, follower)); };
    if (follower == PER_THREAD_STREAM) record();
    else on_another_thread(current_context(), record);
    bool overtook = eventually([&] { return driver().cuEventQuery(event) != CUDA_ERROR_NOT_READY; }, patience);
    expect(!stall.has_expired(), "recording or querying an event waited for a stalled stream");
    stall.end();
    MUST(cuEventSynchronize(event));
    MUST(cuStreamSynchronize(leader));
    return !overtook;
}

std::string legacy_orders_per_thread() {
    use_context();
    if (waits_for(LEGACY_STREAM, new_stream(), 5s)) skip("unrelated streams wait too, so order cannot be seen");
    expect(waits_for(LEGACY_STREAM, PER_THREAD_STREAM, 500ms), "the legacy stream overtook a per-thread stream");
    expect(waits_for(PER_THREAD_STREAM, LEGACY_STREAM, 500ms), "a per-thread stream overtook the legacy stream");
    return "each waits for the other, and the legacy stream does not wait for a non-blocking one";
}

std::string destroys_do_not_wait() {
    use_context();
    Stream stream = new_stream();
    Stall stall(stream);
    Event event = recorded_on(stream), last = recorded_on(stream);
    MUST(cuEventDestroy(event));
    expect(!stall.has_expired(), "cuEventDestroy waited for the event");
    MUST(cuStreamDestroy(stream));
    expect(!stall.has_expired(), "cuStreamDestroy waited for the stream");
    stall.end();
    MUST(cuEventSynchronize(last));
    return "a busy stream and its event are destroyed at once, and its other event still completes";
}

std::string legacy_reveals_capture() {
    Context context = use_context();
    auto ask = [] {
        int status = 0, result = driver().cuStreamIsCapturing(LEGACY_STREAM, &status);
        if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) succeed(result, "cuStreamIsCapturing");
        return result != 0 || status != 0;
    };
    for (int mode :
         {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
        std::string in_mode = " in capture mode " + std::to_string(mode);
        Capture capture(new_stream(CU_STREAM_DEFAULT), mode);
        expect(ask(), "not seen by the capturing thread" + in_mode);
        on_another_thread(context, [&] { expect(ask(), "not seen by another thread" + in_mode); });
        std::string damage = capture.damage();
        expect(damage.empty(), damage + in_mode);
        expect(!ask(), "still seen after its end" + in_mode);
    }
    return "cuStreamIsCapturing on it shows a blocking stream's capture, in each mode and to any thread";
}

// A call to try during a capture. It returns the driver's or the library's result.
using Call = std::function<int()>;
// Makes what the call needs, before the given stream begins to capture.
using Prepare = std::function<Call(Stream capturing)>;

// Makes the call in `mode` during a global capture, on the capturing thread and then on another. Returns what went
// wrong first, or "".
std::string harm_to_capture(const Prepare &prepare, int mode) {
    Context context = use_context();
    for (bool is_elsewhere : {false, true}) {
        Stream stream = new_stream();
        Call call = prepare(stream);
        Capture capture(stream);
        int result = 0;
        auto attempt = [&] {
            int swapped = mode;
            MUST(cuThreadExchangeStreamCaptureMode(&swapped));
            result = call();
            MUST(cuThreadExchangeStreamCaptureMode(&swapped));
        };
        if (is_elsewhere) on_another_thread(context, attempt);
        else attempt();
        std::string harm = capture.damage();
        if (result != 0) harm = "the call returned " + std::to_string(result) + (harm.empty() ? "" : " and " + harm);
        if (!harm.empty()) return (is_elsewhere ? "on another thread, " : "on the capturing thread, ") + harm;
    }
    return "";
}

Check during_capture(Kind kind, const std::string &name, Prepare prepare, int mode = CU_STREAM_CAPTURE_MODE_RELAXED) {
    bool is_relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    return {kind, (is_relaxed ? "relaxed-" : "global-") + name, [=] {
                std::string harm = harm_to_capture(prepare, mode);
                expect(harm.empty() || kind == Kind::question, harm);
                return harm.empty() ? "leaves a capture valid" : "unsafe: " + harm;
            }};
}

// Binds a call's arguments now, and makes it later.
template <class Function, class... Arguments> Call deferred(Function function, Arguments... arguments) {
    return [=] { return function(arguments...); };
}

// The same for a call whose first parameter is an output that nobody needs.
template <class Output, class... Parameters, class... Arguments>
Call discarding(int (*function)(Output *, Parameters...), Arguments... arguments) {
    return [=] {
        Output ignored{};
        return function(&ignored, arguments...);
    };
}

Call allocate_plain(Stream) { return discarding(driver().cuMemAlloc, 4 * MIB); }

Call allocate_managed(Stream) {
    if (!has_attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)) skip("the device has no managed memory");
    return discarding(driver().cuMemAllocManaged, MIB, CU_MEM_ATTACH_GLOBAL);
}

// What cukeep asks before it enters relaxed mode.
Call check_context(Stream capturing) {
    return [capturing, context = current_context()] {
        Context popped = nullptr;
        int status = 0;
        expect(is_context_active(0), "the context is not active");
        id_of(context);
        MUST(cuCtxPushCurrent(context));
        MUST(cuStreamIsCapturing(capturing, &status));
        expect(status != 0, "the capture cannot be seen");
        return driver().cuCtxPopCurrent(&popped);
    };
}

Call get_stream_context(Stream capturing) {
    return [capturing] {
        Context context = nullptr;
        return driver().cuStreamGetCtx(capturing, &context);
    };
}

Call free_pinned(Stream) {
    void *pointer = nullptr;
    MUST(cuMemHostAlloc(&pointer, 4 * MIB, 0));
    return deferred(driver().cuMemFreeHost, pointer);
}

Call free_to_pool(Stream) {
    Stream other = new_stream();
    return deferred(driver().cuMemFreeAsync, allocate_from(new_pool(), other), other);
}

// cukeep cannot see this capture, so it destroys the handle at once.
Prepare destroy_handle(const std::string &library) {
    return [library](Stream) -> Call {
        return [id = vendor_handle(library).release().id] {
            cukeep::check(cukeep_destroy(id));
            cukeep_counters counters = cukeep::get<cukeep_get_counters>();
            expect(counters.live == 0, "cukeep put the destroy off, so it was not tried");
            return counters.failed ? cukeep::get<cukeep_get_first_vendor_error>().code : 0;
        };
    };
}

// Without this, "leaves a capture valid" could mean that the experiment sees nothing.
std::string broken_capture_is_seen() {
    std::string harm = harm_to_capture(allocate_plain, CU_STREAM_CAPTURE_MODE_GLOBAL);
    expect(harm.find("the capture broke") != harm.npos, "cuMemAlloc in global mode did not break a capture");
    return "cuMemAlloc outside relaxed mode breaks a capture, and the experiment sees it";
}

} // namespace

std::vector<Check> beliefs_and_questions() {
    auto safe = [](const char *name, Prepare prepare) { return during_capture(Kind::belief, name, prepare); };
    auto open = [](const char *name, Prepare prepare) { return during_capture(Kind::question, name, prepare); };
    // Events are recorded on the stream that goes on to capture, which is the harder case.
    return {
        {Kind::belief, "reset-changes-id", reset_changes_id},
        {Kind::belief, "reset-spares-pools", reset_spares_pools},
        {Kind::belief, "legacy-orders-per-thread", legacy_orders_per_thread},
        {Kind::belief, "legacy-reveals-capture", legacy_reveals_capture},
        {Kind::belief, "destroys-do-not-wait", destroys_do_not_wait},
        {Kind::belief, "broken-capture-is-seen", broken_capture_is_seen},
        during_capture(Kind::belief, "context-queries", check_context, CU_STREAM_CAPTURE_MODE_GLOBAL),
        safe("cuEventCreate", [](Stream) { return discarding(driver().cuEventCreate, CU_EVENT_DISABLE_TIMING); }),
        safe("cuEventRecord", [](Stream) { return deferred(driver().cuEventRecord, new_event(), new_stream()); }),
        safe("cuEventQuery", [](Stream stream) { return deferred(driver().cuEventQuery, recorded_on(stream)); }),
        safe("cuEventDestroy", [](Stream stream) { return deferred(driver().cuEventDestroy, recorded_on(stream)); }),
        safe("cuStreamCreate", [](Stream) { return discarding(driver().cuStreamCreate, CU_STREAM_NON_BLOCKING); }),
        safe("cuStreamGetCtx", get_stream_context),
        safe("cuStreamQuery", [](Stream) { return deferred(driver().cuStreamQuery, new_stream()); }),
        safe("cuStreamWaitEvent",
             [](Stream stream) { return deferred(driver().cuStreamWaitEvent, new_stream(), recorded_on(stream), 0); }),
        safe("cuMemAlloc", allocate_plain),
        safe("cuMemAllocManaged", allocate_managed),
        safe("cuMemHostAlloc", [](Stream) { return discarding(driver().cuMemHostAlloc, 4 * MIB, 0); }),
        safe("cuMemAllocFromPoolAsync",
             [](Stream) { return discarding(driver().cuMemAllocFromPoolAsync, MIB, new_pool(), new_stream()); }),
        safe("cuMemPoolTrimTo", [](Stream) { return deferred(driver().cuMemPoolTrimTo, pool_with_idle_memory(), 0); }),
        safe("cuMemPoolDestroy", [](Stream) { return deferred(driver().cuMemPoolDestroy, pool_with_idle_memory()); }),
        open("cuStreamDestroy", [](Stream) { return deferred(driver().cuStreamDestroy, new_stream()); }),
        open("cuMemFree", [](Stream) { return deferred(driver().cuMemFree, new_memory(4 * MIB)); }),
        open("cuMemFreeHost", free_pinned),
        open("cuMemFreeAsync", free_to_pool),
        open("cublasDestroy", destroy_handle("cublas")),
        open("cudnnDestroy", destroy_handle("cudnn")),
        open("custatevecDestroy", destroy_handle("custatevec")),
    };
}

} // namespace gpu
