// Events, and the waits of streams on them.
#include "capture.h"

#include <chrono>

using namespace cusim;

namespace {

using Time = std::chrono::steady_clock::time_point;

struct Event : Object {
    static constexpr int KIND = CUSIM_EVENT;

    unsigned flags = 0;
    std::shared_ptr<Time> time;       // of the latest record; null before the first
    std::shared_ptr<Capture> capture; // in which that record was made
    Clock clock;                      // of that capture's nodes, if there is one
};

std::shared_ptr<Event> find_event(CUevent handle) {
    auto event = find<Event>(handle);
    event->owner->check();
    return event;
}

[[noreturn]] void refuse_captured(const Event &event) {
    break_capture(*event.capture, event.describe() + " was last recorded in a capture", CUDA_ERROR_CAPTURED_EVENT);
}

// An event whose completion the host may ask about.
std::shared_ptr<Event> observable_event(CUevent handle) {
    auto event = find_event(handle);
    if (event->capture) refuse_captured(*event);
    unsafe_during_capture();
    return event;
}

Work timestamp(const std::shared_ptr<Time> &time) {
    Work work;
    work.on_device = [time](Context &) { *time = std::chrono::steady_clock::now(); };
    return work;
}

void record_event(CUevent handle, CUstream stream_handle) {
    auto event = find_event(handle);
    auto stream = find_stream(stream_handle);
    require(event->owner == stream->owner, CUDA_ERROR_INVALID_HANDLE);
    auto time = std::make_shared<Time>();
    if (stream->capture) stream->capture->check();
    else submit(*stream, timestamp(time));
    event->time = time;
    event->capture = stream->capture;
    event->clock = stream->capture ? stream->captured : stream->clock;
}

// The record is made on a stream of its own, so that it orders none of the program's streams.
void record_context(Context &context, Event &event) {
    require(event.owner == &context, CUDA_ERROR_INVALID_HANDLE);
    auto covered = with_green_contexts(context);
    forbid_captures(covered);
    Clock after;
    for (const Context *each : covered) after.add(each->all_work);

    auto stream = implicit_stream(context, nullptr);
    stream->flags = CU_STREAM_NON_BLOCKING;
    event.time = std::make_shared<Time>();
    enqueue(*stream, std::move(after), timestamp(event.time));
    stream->retired();
    event.capture = nullptr;
    event.clock = stream->clock;
}

// Each launch of the graph waits for the event's latest record at that time.
void add_wait_node(Stream &stream, const std::shared_ptr<Event> &event) {
    require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    Work work;
    work.waits_for = [event] {
        if (!event->alive) {
            violation("dead-handle", "the graph waits for " + event->describe(), CUDA_ERROR_INVALID_HANDLE);
        }
        if (event->capture) refuse_captured(*event);
        return event->clock;
    };
    add_node(stream, std::move(work));
}

} // namespace

#undef cuEventElapsedTime

extern "C" {

int cusim_event_flags(const void *handle) {
    Locked locked;
    const auto event = lookup(CUSIM_EVENT, address_of(handle));
    return event ? static_cast<int>(static_cast<const Event &>(*event).flags) : -1;
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    return call(__func__, [&] {
        require((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)) == 0);
        require(!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING));
        create<Event>(out, &current_context())->flags = flags;
    });
}

CUresult cuEventDestroy(CUevent handle) {
    return call(__func__, [&] { destroy(*find<Event>(handle)); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
    return call(__func__, [&] { record_event(handle, stream); });
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned flags) {
    return call(__func__, [&] {
        require(flags == CU_EVENT_RECORD_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
        record_event(handle, stream);
    });
}

// cuda.h does not say that null stands for the current context here.
CUresult cuCtxRecordEvent(CUcontext context, CUevent handle) {
    return call(__func__, [&] {
        require(context, CUDA_ERROR_INVALID_CONTEXT);
        Context &active = active_context(context);
        record_context(active, *find_event(handle));
    });
}

CUresult cuEventQuery(CUevent handle) {
    return call(__func__, [&] { query(observable_event(handle)->clock); });
}

CUresult cuEventSynchronize(CUevent handle) {
    return call(__func__, [&] {
        auto event = observable_event(handle);
        synchronize(*event->owner, event->clock);
    });
}

// cuda.h says not to poll with this call, so its success tells the host nothing.
CUresult cuEventElapsedTime_v2(float *out, CUevent start_handle, CUevent end_handle) {
    return call(__func__, [&] {
        auto start = observable_event(start_handle), end = observable_event(end_handle);
        require(start->time && end->time && start->owner == end->owner, CUDA_ERROR_INVALID_HANDLE);
        require(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE);
        require(start->clock.completed() && end->clock.completed(), CUDA_ERROR_NOT_READY);
        put(out, std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
    });
}

CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end) { return cuEventElapsedTime_v2(out, start, end); }

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    return call(__func__, [&] {
        require(flags == CU_EVENT_WAIT_DEFAULT || flags == CU_EVENT_WAIT_EXTERNAL);
        auto stream = find_stream(stream_handle);
        auto event = find_event(handle);
        if (flags == CU_EVENT_WAIT_EXTERNAL) {
            add_wait_node(*stream, event);
        } else if (event->capture) {
            if (event->capture->ended) refuse_captured(*event);
            join_capture(stream, event->capture);
            stream->captured.add(event->clock);
        } else if (!stream->capture) {
            Clock after = next_follows(*stream);
            after.add(event->clock);
            enqueue(*stream, std::move(after), {});
        } else if (event->time) {
            break_capture(*stream->capture, event->describe() + " was recorded outside the capture",
                          CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        }
    });
}

} // extern "C"
