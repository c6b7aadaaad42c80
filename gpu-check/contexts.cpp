// What the driver does with contexts: resets, the stack, green contexts, forks and its own locks.
#include "objects.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

namespace gpu {

namespace {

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

std::string reset_frees_memory() {
    use_context();
    Address address = new_memory(6 * MIB);
    auto exists = [&] {
        Address base = 0;
        size_t size = 0;
        return driver().cuMemGetAddressRange(&base, &size, address) == 0 && base == address && size == 6 * MIB;
    };
    expect(exists(), "cuMemGetAddressRange does not find a live allocation");
    MUST(cuDevicePrimaryCtxReset(device_at(0)));
    use_context();
    expect(!exists(), "plain memory outlived a reset, so abandoning it is a leak");
    return "plain memory is gone after a reset, although the context was retained";
}

std::string reset_waits() {
    use_context();
    Stall stall(new_stream(), 1s);
    MUST(cuDevicePrimaryCtxReset(device_at(0)));
    return stall.has_expired() ? "a reset waits for pending work" : "a reset does not wait for pending work";
}

Context pop_context() {
    Context popped = nullptr;
    MUST(cuCtxPopCurrent(&popped));
    return popped;
}

std::string context_stack() {
    Context context = use_context();
    on_another_thread(nullptr, [&] {
        MUST(cuCtxPushCurrent(context));
        MUST(cuCtxPushCurrent(context));
        MUST(cuCtxSetCurrent(context));
        expect(pop_context() == context && current_context() == context, "a context pushed twice is there only once");
        MUST(cuCtxPushCurrent(context));
        MUST(cuCtxSetCurrent(nullptr));
        expect(current_context() == context, "setting no context took off more than the top");
        pop_context();
        expect(!current_context(), "setting a context added to the stack");
    });
    return "a context can be on the stack twice, and cuCtxSetCurrent changes only the top";
}

std::string current_context_id() {
    unsigned long long id = id_of(use_context()), current = 0;
    MUST(cuCtxGetId(nullptr, &current));
    expect(current == id, "cuCtxGetId(NULL) gives another id than the current context's");
    MUST(cuDevicePrimaryCtxReset(device_at(0)));
    int result = driver().cuCtxGetId(nullptr, &current);
    expect(result != 0 || current != id, "the current context kept its id, so a reset can go unnoticed");
    return "cuCtxGetId(NULL) gives the current context's id, and after a reset " +
           (result != 0 ? result_name(result) : "another");
}

// What CUKEEP_CURRENT_DEVICE rests on.
std::string current_device_after_reset() {
    int count = 0, device = -1;
    MUST(cuDeviceGetCount(&count));
    int wanted = device_at(count - 1);
    Context context = use_context(count - 1);
    MUST(cuCtxGetDevice(&device));
    expect(device == wanted, "cuCtxGetDevice names another device than the current context's");
    MUST(cuDevicePrimaryCtxReset(wanted));
    expect(current_context() == context, "a reset changed the current context, so the thread's device is forgotten");
    device = -1;
    int result = driver().cuCtxGetDevice(&device);
    bool is_refused = result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
    expect(is_refused || (result == 0 && device == wanted), "cuCtxGetDevice then gave " + result_name(result));
    return "a context stays current through a reset, and cuCtxGetDevice then gives " +
           (is_refused ? result_name(result) : "its device");
}

std::string stream_ids_are_new() {
    use_context();
    unsigned long long ids[2] = {};
    for (unsigned long long &id : ids) {
        Stream stream = new_stream();
        MUST(cuStreamGetId(stream, &id));
        MUST(cuStreamDestroy(stream));
    }
    expect(ids[0] != ids[1], "a new stream has a destroyed one's id");
    return "a new stream does not get a destroyed one's id";
}

Context context_of(Stream stream) {
    Context context = nullptr;
    MUST(cuStreamGetCtx(stream, &context));
    return context;
}

int device_of(Context context) {
    int device = -1;
    MUST(cuCtxPushCurrent(context));
    MUST(cuCtxGetDevice(&device));
    pop_context();
    return device;
}

std::string stream_names_context() {
    int count = 0;
    MUST(cuDeviceGetCount(&count));
    int ordinal = count > 1 ? 1 : 0;
    Context owner = use_context(ordinal);
    Stream stream = new_stream();
    use_context();
    expect(context_of(stream) == owner, "a stream names another context than it was created in");
    expect(device_of(owner) == device_at(ordinal), "that context names another device");
    on_another_thread(nullptr, [&] { expect(context_of(stream) == owner, "it differs on a thread with no context"); });
    return "cuStreamGetCtx leads to device " + std::to_string(ordinal) + ", whatever is current";
}

// Made as PyTorch makes one: from the smallest group of device 0's multiprocessors.
struct Green {
    Green() {
        DeviceResource all{}, part{}, rest{};
        CUdevResourceDesc_st *description = nullptr;
        unsigned groups = 1;
        NEED(cuDeviceGetDevResource(device_at(0), as<CUdevResource_st>(all), CU_DEV_RESOURCE_TYPE_SM));
        NEED(cuDevSmResourceSplitByCount(as<CUdevResource_st>(part), &groups, as<CUdevResource_st>(all),
                                         as<CUdevResource_st>(rest), 0, 1));
        NEED(cuDevResourceGenerateDesc(&description, as<CUdevResource_st>(part), 1));
        NEED(cuGreenCtxCreate(&handle, description, device_at(0), CU_GREEN_CTX_DEFAULT_STREAM));
        NEED(cuCtxFromGreenCtx(&context, handle));
    }

    Stream new_stream() const {
        Stream stream = nullptr;
        NEED(cuGreenCtxStreamCreate(&stream, handle, CU_STREAM_NON_BLOCKING, 0));
        return stream;
    }

    GreenContext handle = nullptr;
    Context context = nullptr;
};

std::string green_contexts_show() {
    Context primary = use_context(), named = nullptr;
    Green green;
    auto behind_stream_0 = [] {
        GreenContext handle = nullptr;
        NEED(cuStreamGetGreenCtx(LEGACY_STREAM, &handle));
        return handle;
    };
    expect(!behind_stream_0(), "under the primary context, stream 0 names a green one");
    MUST(cuCtxSetCurrent(green.context));
    expect(current_context() != primary, "cuCtxGetCurrent hides the green context");
    expect(behind_stream_0() == green.handle, "under a green context, stream 0 does not name it");
    expect(device_of(green.context) == device_at(0), "a green context names another device");
    MUST(cuCtxSetCurrent(primary));
    int result = driver().cuStreamGetCtx(green.new_stream(), &named);
    if (result != CUDA_ERROR_NOT_SUPPORTED) succeed(result, "cuStreamGetCtx");
    expect(result != 0 || named != primary, "a green stream names the primary context, so cukeep takes it");
    return "stream 0 names a green context that is current, and cuStreamGetCtx of a green stream gives " +
           (result == 0 ? "another context than the primary" : result_name(result));
}

std::string green_stream_events() {
    use_context();
    Stream stream = Green().new_stream(), follower = new_stream();
    Event event = new_event(), after = new_event();
    Stall stall(stream);
    int recorded = driver().cuEventRecord(event, stream);
    bool is_ordered = false;
    if (recorded == 0) {
        MUST(cuStreamWaitEvent(follower, event, 0));
        MUST(cuEventRecord(after, follower));
        is_ordered = stays_pending(after, 500ms);
    }
    stall.end();
    MUST(cuStreamSynchronize(stream));
    std::string subject = "a primary context's event on a green stream ";
    if (recorded != 0) return subject + "gives " + result_name(recorded);
    return subject + (is_ordered ? "orders another stream" : "is recorded, but orders nothing");
}

std::string green_default_stream() {
    Context primary = use_context();
    Event event = new_event();
    Context green = Green().context;
    MUST(cuCtxSetCurrent(green));
    Stall stall(LEGACY_STREAM);
    MUST(cuCtxSetCurrent(primary));
    MUST(cuEventRecord(event, LEGACY_STREAM));
    bool waits = stays_pending(event, 500ms);
    stall.end();
    MUST(cuCtxSetCurrent(green));
    MUST(cuStreamSynchronize(LEGACY_STREAM));
    return std::string("the primary context's stream 0 ") + (waits ? "waits" : "does not wait") + " for a green one's";
}

std::string calls_after_fork() {
    use_context();
    pid_t child = fork();
    expect(child >= 0, "fork failed");
    if (child == 0) {
        alarm(5);
        Address address = 0;
        _exit(driver().cuMemAlloc(&address, MIB) == 0 ? 0 : FAILED);
    }
    int status = 0;
    expect(waitpid(child, &status, 0) == child, "waitpid failed");
    if (WIFSIGNALED(status)) return "cuMemAlloc in a forked child ends with signal " + std::to_string(WTERMSIG(status));
    return std::string("cuMemAlloc in a forked child ") + (status == 0 ? "succeeds" : "returns an error");
}

// Which of the calls on cukeep's quickest paths wait while another thread is blocked inside the driver.
std::string queries_take_locks() {
    Context context = use_context();
    Stream stalled = new_stream(), idle = new_stream();
    Event event = recorded_on(idle), spare = new_event();
    Address memory = new_memory(4 * MIB);
    int status = 0;
    const std::pair<const char *, std::function<void()>> calls[] = {
        {"cuCtxGetCurrent", current_context},
        {"cuCtxGetId", [&] { id_of(context); }},
        {"cuDevicePrimaryCtxGetState", [] { is_context_active(0); }},
        {"cuStreamIsCapturing", [&] { MUST(cuStreamIsCapturing(idle, &status)); }},
        {"cuStreamQuery", [&] { driver().cuStreamQuery(idle); }},
        {"cuEventQuery", [&] { driver().cuEventQuery(event); }},
        {"cuEventRecord", [&] { MUST(cuEventRecord(spare, idle)); }},
    };
    MUST(cuStreamSynchronize(idle));

    // The threads take their context first, as that call may wait too.
    std::atomic<size_t> ready{0};
    std::atomic<const Stall *> running{nullptr};
    bool waited[std::size(calls)] = {};
    std::vector<std::thread> threads;
    for (size_t index = 0; index < std::size(calls); ++index) {
        threads.emplace_back([&, index] {
            MUST(cuCtxSetCurrent(context));
            ++ready;
            expect(eventually([&] { return running != nullptr; }), "the stream was not stalled in time");
            std::this_thread::sleep_for(200ms);
            calls[index].second();
            waited[index] = running.load()->has_expired();
        });
    }
    expect(eventually([&] { return ready == threads.size(); }), "a thread did not start");
    Stall stall(stalled, 1500ms);
    running = &stall;
    MUST(cuMemFree(memory));
    std::string blocked_in = stall.has_expired() ? "cuMemFree" : "cuStreamSynchronize";
    MUST(cuStreamSynchronize(stalled));
    std::string names;
    for (size_t index = 0; index < threads.size(); ++index) {
        threads[index].join();
        if (waited[index]) names += std::string(" ") + calls[index].first;
    }
    return "behind a thread that is blocked in " + blocked_in + ", " +
           (names.empty() ? "none of " + std::to_string(threads.size()) + " quick calls waits" : "these wait:" + names);
}

} // namespace

std::vector<Check> context_checks() {
    return {
        {Kind::belief, "reset-changes-id", reset_changes_id},
        {Kind::belief, "reset-spares-pools", reset_spares_pools},
        {Kind::belief, "reset-frees-memory", reset_frees_memory},
        {Kind::belief, "context-stack", context_stack},
        {Kind::belief, "stream-names-context", stream_names_context},
        {Kind::belief, "current-context-id", current_context_id},
        {Kind::belief, "current-device-after-reset", current_device_after_reset},
        {Kind::belief, "stream-ids-are-new", stream_ids_are_new},
        {Kind::belief, "green-contexts-show", green_contexts_show},
        {Kind::question, "green-stream-events", green_stream_events},
        {Kind::question, "green-default-stream", green_default_stream},
        {Kind::question, "reset-waits", reset_waits},
        {Kind::question, "calls-after-fork", calls_after_fork},
        {Kind::question, "queries-take-locks", queries_take_locks},
    };
}

} // namespace gpu
