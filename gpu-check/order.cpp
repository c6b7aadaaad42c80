// How the driver orders streams, events and the host.
#include "objects.h"

#include <algorithm>
#include <ctime>

namespace gpu {

namespace {

// Whether an event recorded on `follower` stays pending while `leader` is stalled. Unless the follower is this
// thread's own stream, another thread records the event, as cukeep's queue would.
bool waits_for(Stream follower, Stream leader, std::chrono::milliseconds patience) {
    Event event = new_event();
    Stall stall(leader, patience + 10s);
    auto record = [&] { MUST(cuEventRecord(event, follower)); };
    if (follower == PER_THREAD_STREAM) record();
    else on_another_thread(current_context(), record);
    bool waited = stays_pending(event, patience);
    expect(!stall.has_expired(), "recording or querying an event waited for a stalled stream");
    stall.end();
    MUST(cuEventSynchronize(event));
    MUST(cuStreamSynchronize(leader));
    return waited;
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

std::string legacy_orders_blocking() {
    use_context();
    Stream blocking = new_stream(CU_STREAM_DEFAULT);
    expect(waits_for(LEGACY_STREAM, blocking, 500ms), "the legacy stream overtook a blocking stream");
    expect(waits_for(blocking, LEGACY_STREAM, 500ms), "a blocking stream overtook the legacy stream");
    return "an event on either waits for the other's work";
}

std::string legacy_query_sees_others() {
    use_context();
    auto ask = [](Stream busy) {
        Stall stall(busy);
        int result = driver().cuStreamQuery(LEGACY_STREAM);
        if (result != CUDA_ERROR_NOT_READY) succeed(result, "cuStreamQuery");
        stall.end();
        MUST(cuStreamSynchronize(busy));
        return std::string(result == 0 ? "misses" : "sees");
    };
    std::string blocking = ask(new_stream(CU_STREAM_DEFAULT)), per_thread = ask(PER_THREAD_STREAM);
    return "cuStreamQuery on it " + blocking + " a busy blocking stream, and " + per_thread + " a per-thread one";
}

std::string legacy_synchronize_waits() {
    use_context();
    bool waits = blocks_on(new_stream(CU_STREAM_DEFAULT), [] { MUST(cuStreamSynchronize(LEGACY_STREAM)); });
    return std::string("synchronizing it ") + (waits ? "waits" : "does not wait") + " for a blocking stream";
}

std::string legacy_event_joins_streams() {
    use_context();
    Stream busy = new_stream(CU_STREAM_DEFAULT), other = new_stream(CU_STREAM_DEFAULT);
    if (waits_for(other, busy, 5s)) skip("unrelated streams wait too, so order cannot be seen");
    Stall stall(busy);
    recorded_on(LEGACY_STREAM);
    bool waits = stays_pending(recorded_on(other), 500ms);
    stall.end();
    MUST(cuCtxSynchronize());
    return std::string("after an event on it, a blocking stream ") + (waits ? "waits" : "does not wait") +
           " for another";
}

// The follower waits for an event of device 0, which is then recorded elsewhere and destroyed.
void expect_wait_to_hold(int follower_device) {
    Context theirs = use_context(follower_device);
    Stream follower = new_stream();
    Event after = new_event();
    Context ours = use_context();
    Stream leader = new_stream(), idle = new_stream();
    Stall stall(leader);
    Event event = recorded_on(leader);
    MUST(cuCtxSetCurrent(theirs));
    MUST(cuStreamWaitEvent(follower, event, 0));
    MUST(cuEventRecord(after, follower));
    MUST(cuCtxSetCurrent(ours));
    MUST(cuEventRecord(event, idle));
    MUST(cuEventDestroy(event));
    expect(stays_pending(after, 500ms), "the waiting stream went on before the event's work was done");
    stall.end();
    MUST(cuEventSynchronize(after));
}

std::string wait_outlives_event() {
    expect_wait_to_hold(0);
    return "a stream still waits after its event was recorded again and destroyed";
}

std::string wait_across_devices() {
    if (cukeep::get<cukeep_device_count>() < 2) skip("needs two devices");
    expect_wait_to_hold(1);
    return "a stream of device 1 waits for an event of device 0";
}

std::string context_event_covers_destroyed() {
    Context context = use_context();
    Stream stream = new_stream();
    Event event = new_event();
    NEED(cuCtxRecordEvent(context, event));
    Stall stall(stream);
    MUST(cuStreamDestroy(stream));
    MUST(cuCtxRecordEvent(context, event));
    bool waited = stays_pending(event, 500ms);
    expect(!stall.has_expired(), "destroying the stream or recording the event waited for the stream's work");
    expect(waited, "the context's event overtook the work of a destroyed stream");
    stall.end();
    MUST(cuEventSynchronize(event));
    return "cuCtxRecordEvent covers the pending work of a non-blocking stream that has been destroyed";
}

std::string event_results() {
    use_context();
    Stream stream = new_stream();
    Event start = new_event(CU_EVENT_DEFAULT), end = new_event(CU_EVENT_DEFAULT);
    auto expect_elapsed = [&](int wanted, const std::string &when) {
        float time = 0;
        int result = driver().cuEventElapsedTime(&time, start, end);
        expect(result == wanted, "cuEventElapsedTime " + when + " returned " + result_name(result));
    };
    MUST(cuEventQuery(end));
    MUST(cuEventRecord(start, stream));
    MUST(cuStreamSynchronize(stream));
    expect_elapsed(CUDA_ERROR_INVALID_HANDLE, "before the record");
    Stall stall(stream);
    MUST(cuEventRecord(end, stream));
    expect_elapsed(CUDA_ERROR_NOT_READY, "while pending");
    stall.end();
    MUST(cuStreamSynchronize(stream));
    expect_elapsed(0, "when done");
    return "an unrecorded event is done and has no time, and a pending one is not ready";
}

std::string blocking_event_sleeps() {
    use_context();
    Stream stream = new_stream();
    Event event = new_event(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    auto processor_time = [] {
        timespec time{};
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    };
    Stall stall(stream, 500ms);
    MUST(cuEventRecord(event, stream));
    auto before = processor_time();
    MUST(cuEventSynchronize(event));
    expect(stall.has_expired(), "the wait for a blocking event ended ahead of its stream");
    expect(processor_time() - before < 250ms, "the wait for a blocking event kept the processor busy");
    return "a thread sleeps while it waits for an event with CU_EVENT_BLOCKING_SYNC";
}

// Whether a copy to the device, behind a stall, misses what the host writes after the call.
bool copy_reads_at_once(unsigned char *source, Address device, Stream stream) {
    std::fill_n(source, KIB, 1);
    blocks_on(stream, [&] {
        MUST(cuMemcpyAsync(device, address_of(source), KIB, stream));
        std::fill_n(source, KIB, 2);
    });
    return holds_value(device, KIB, 1, stream);
}

std::string copies_of_host_memory() {
    use_context();
    Stream stream = new_stream();
    Address device = new_memory(KIB);
    std::vector<unsigned char> pageable(KIB);
    auto copy_back = [&] { MUST(cuMemcpyAsync(address_of(pageable.data()), device, KIB, stream)); };
    auto when = [&](unsigned char *source) {
        return std::string(copy_reads_at_once(source, device, stream) ? "before it returns" : "in stream order");
    };
    std::string from_pageable = when(pageable.data()), from_pinned = when(new_pinned(KIB));
    return "an asynchronous copy reads pageable memory " + from_pageable + " and pinned memory " + from_pinned +
           ", and " + (blocks_on(stream, copy_back) ? "waits" : "does not wait") + " if it writes pageable memory";
}

} // namespace

std::vector<Check> order_checks() {
    return {
        {Kind::belief, "legacy-orders-per-thread", legacy_orders_per_thread},
        {Kind::belief, "legacy-orders-blocking", legacy_orders_blocking},
        {Kind::belief, "destroys-do-not-wait", destroys_do_not_wait},
        {Kind::belief, "wait-outlives-event", wait_outlives_event},
        {Kind::belief, "wait-across-devices", wait_across_devices},
        {Kind::belief, "context-event-covers-destroyed", context_event_covers_destroyed},
        {Kind::belief, "event-results", event_results},
        {Kind::belief, "blocking-event-sleeps", blocking_event_sleeps},
        {Kind::question, "legacy-query-sees-others", legacy_query_sees_others},
        {Kind::question, "legacy-synchronize-waits", legacy_synchronize_waits},
        {Kind::question, "legacy-event-joins-streams", legacy_event_joins_streams},
        {Kind::question, "copies-of-host-memory", copies_of_host_memory},
    };
}

} // namespace gpu
