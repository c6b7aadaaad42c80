// Events that block, and those of other libraries.
#include "support.h"

namespace {

CUevent raw_event(unsigned flags = CU_EVENT_DEFAULT) {
    CUevent event = nullptr;
    CHECK_CU(cuEventCreate(&event, flags));
    return event;
}

#define EACH_WAY each("WAY", {"borrow", "adopt"})

bool is_adopted() { return parameter("WAY") == "adopt"; }
auto wrap() { return is_adopted() ? cukeep_event_adopt : cukeep_event_borrow; }

} // namespace

CASE(the_flags_reach_the_driver, simulated_driver()) {
    const auto flags_of = [](uint32_t flags) {
        return cusim_event_flags(GET(cukeep_event_native, GET(cukeep_event_create, 0, flags)));
    };
    CHECK_EQ(flags_of(0), CU_EVENT_DISABLE_TIMING);
    CHECK_EQ(flags_of(CUKEEP_EVENT_BLOCKING), CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
    CHECK_EQ(flags_of(CUKEEP_EVENT_BLOCKING | CUKEEP_EVENT_TIMING), CU_EVENT_BLOCKING_SYNC);
}

CASE(a_blocking_event_is_waited_for, simulated_driver(), each("DEVICE", {"-1", "0"}), each("HOOK", {"no", "yes"})) {
    const int device = std::stoi(parameter("DEVICE"));
    const cukeep_stream stream = new_stream(device);
    const cukeep_event event = GET(cukeep_event_create, device, CUKEEP_EVENT_BLOCKING);
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_event_record(event, stream));
    check_waits_for(stall, [&] {
        if (parameter("HOOK") == "yes") CHECK_OK(cukeep_set_wait_hook([]() -> int32_t { return 0; }));
        CHECK_OK(cukeep_event_synchronize(event));
    });
    destroy(event, stream);
    check_clean();
}

CASE(a_wrapped_event_orders_work_and_is_destroyed_only_if_adopted, simulated_driver(), EACH_WAY) {
    use_device(1);
    const CUstream theirs = raw_stream();
    const CUevent raw = raw_event();
    Stall &stall = stall_native(theirs);
    CHECK_CU(cuEventRecord(raw, theirs));
    use_device(0);

    const cukeep_event event = GET(wrap(), 1, raw, 0);
    const cukeep_stream ours = new_stream(1);
    CHECK_EQ(GET(cukeep_event_native, event), raw);
    CHECK_EQ(GET(cukeep_get_device, event.id), 1);
    CHECK_EQ(GET(cukeep_event_query, event), 0);
    CHECK_OK(cukeep_stream_wait_event(ours, event));
    check_waits_for(stall, [&] { CHECK_OK(cukeep_stream_synchronize(ours)); });
    CHECK_OK(cukeep_event_record(event, ours));
    CHECK_OK(cukeep_event_synchronize(event));
    destroy(event, ours);

    CHECK_EQ(cusim_is_alive(CUSIM_EVENT, raw), !is_adopted());
    use_device(1);
    if (!is_adopted()) CHECK_CU(cuEventDestroy(raw));
    CHECK_CU(cuStreamDestroy(theirs));
    check_clean();
}

CASE(a_borrowed_event_may_be_destroyed_ahead_of_its_release, simulated_driver()) {
    use_device(0);
    const CUevent raw = raw_event();
    const cukeep_hold hold = GET(cukeep_hold_create);
    CHECK_OK(cukeep_drop(GET(cukeep_event_borrow, 0, raw, 0).id));
    CHECK_CU(cuEventDestroy(raw));
    destroy(hold);
    check_clean();
}

CASE(timing_needs_the_flag, simulated_driver(), EACH_WAY) {
    use_device(0);
    const cukeep_event start = GET(cukeep_event_create, 0, CUKEEP_EVENT_TIMING),
                       timed = GET(wrap(), 0, raw_event(), CUKEEP_EVENT_TIMING), plain = GET(wrap(), 0, raw_event(), 0);
    for (const cukeep_event event : {start, timed, plain}) CHECK_OK(cukeep_event_record(event, DEFAULT_STREAM));
    CHECK_OK(cukeep_event_synchronize(plain));
    CHECK(GET(cukeep_event_elapsed, start, timed) >= 0);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_event_elapsed, start, plain);
    CHECK_CONTAINS(cukeep_last_error(), "CUKEEP_EVENT_TIMING");
}

CASE(wrapping_an_event_of_a_capture_leaves_the_capture_valid, simulated_driver(), EACH_WAY) {
    use_device(0);
    const CUstream stream = raw_stream();
    const CUevent raw = raw_event();
    CUgraph graph = nullptr;
    CHECK_CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_CU(cuEventRecord(raw, stream));
    destroy(GET(wrap(), 0, raw, 0));
    CHECK_CU(cuStreamEndCapture(stream, &graph));
}

CASE(a_wrong_device_shows_at_the_first_record, simulated_driver()) {
    use_device(1);
    const cukeep_event event = GET(cukeep_event_borrow, 0, raw_event(), 0);
    CHECK_STATUS(cukeep_event_record(event, DEFAULT_STREAM), CUKEEP_ERROR_VENDOR);
}

CASE(a_reset_takes_an_adopted_event, simulated_driver()) {
    use_device(0);
    const cukeep_event event = GET(cukeep_event_adopt, 0, raw_event(), 0);
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    destroy(event);
    check_clean();
    CHECK_EQ(counters().abandoned, 1);
}

CASE(a_refused_event_stays_the_callers, simulated_driver(), EACH_WAY) {
    use_device(0);
    const CUevent raw = raw_event();
    const auto check_names = [](const char *argument, cukeep_status status, int device, void *event, uint32_t flags) {
        CHECK_REFUSED(status, wrap(), device, event, flags);
        CHECK_CONTAINS(cukeep_last_error(), argument);
    };
    check_names("the native event is NULL", CUKEEP_ERROR_INVALID_ARGUMENT, 0, nullptr, 0);
    check_names("the flags 0x4", CUKEEP_ERROR_INVALID_ARGUMENT, 0, raw, 4);
    check_names("the device is CUKEEP_HOST", CUKEEP_ERROR_INVALID_ARGUMENT, CUKEEP_HOST, raw, 0);
    check_names("-2 is no device", CUKEEP_ERROR_INVALID_ARGUMENT, -2, raw, 0);
    check_names("no CUDA device 2", CUKEEP_ERROR_UNAVAILABLE, 2, raw, 0);
    CHECK_STATUS(wrap()(0, raw, 0, nullptr), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_CU(cuEventDestroy(raw));
    check_clean();
}
