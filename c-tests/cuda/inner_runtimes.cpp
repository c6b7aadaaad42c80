// A runtime of the user's inside a device's, or inside any other.
#include "support.h"

namespace {

constexpr cukeep_status DOWN = CUKEEP_ERROR_RUNTIME_DOWN;

cukeep_runtime inside(cukeep_runtime outer) { return GET(cukeep_runtime_create_in, outer, "inner", 0); }

// The outer id is destroyed, so the inner runtime must not need it.
cukeep_runtime inside_device(int device) {
    const cukeep_runtime outer = GET(cukeep_device_runtime, device), inner = inside(outer);
    destroy(outer);
    return inner;
}

#define EACH_DEPTH each("DEPTH", {"1", "2"})

cukeep_runtime nested_in_device(int device) {
    const cukeep_runtime inner = inside_device(device);
    return parameter("DEPTH") == "1" ? inner : inside(inner);
}

} // namespace

CASE(destructors_run_with_the_devices_context, simulated_driver(), EACH_DEPTH, each("CALL", {"destroy", "drop"})) {
    const cukeep_runtime inner = nested_in_device(1);
    const CUcontext theirs = primary_context(1);
    use_device(0);
    const uint64_t id = adopt([&] { note(current_context() == theirs ? 'y' : 'n'); }, inner);
    CHECK_EQ(GET(cukeep_get_device, inner.id), 1);
    CHECK_EQ(GET(cukeep_get_device, id), 1);
    destroy(inner);
    CHECK_OK(parameter("CALL") == "drop" ? cukeep_drop(id) : cukeep_destroy(id));
    check_clean();
    CHECK_EQ(notes(), "y");
    CHECK_EQ(current_context(), primary_context(0));
}

CASE(it_takes_a_function_that_lies_in_no_library, simulated_driver()) {
    const cukeep_runtime outer = GET(cukeep_device_runtime, 0), inner = inside(outer);
    std::vector<char> code(16);
    const auto generated = reinterpret_cast<cukeep_destructor>(code.data());
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_handle_adopt, outer, &code, generated, 0);
    const cukeep_handle handle = GET(cukeep_handle_adopt, inner, &code, generated, 0);
    CHECK_OK(cukeep_runtime_shutdown(inner, CUKEEP_SHUTDOWN_ABANDON));
    destroy(handle);
}

CASE(a_release_waits_for_a_capture_on_the_device, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    const uint64_t id = noted('a', inside_device(0));
    CUgraph graph = nullptr;
    use_device(0);
    CHECK_CU(cuStreamBeginCapture(native(stream), CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(cukeep_destroy(id));
    CHECK_EQ(notes(), "");
    CHECK_CU(cuStreamEndCapture(native(stream), &graph));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "a");
}

CASE(a_reset_ends_it, simulated_driver(), EACH_DEPTH, each("FIRST", {"destroy", "adopt", "enter", "create", "check"})) {
    const cukeep_runtime inner = nested_in_device(0);
    const uint64_t id = GET(cukeep_handle_adopt, inner, nullptr, +[](void *) { note('a'); }, 0).id;
    const uint64_t elsewhere = noted('b', inside_device(1));
    hand_over(noted('p'), id);
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    const std::string first = parameter("FIRST");
    if (first == "adopt") CHECK_REFUSED(DOWN, cukeep_handle_adopt, inner, nullptr, do_nothing, 0);
    if (first == "enter") CHECK_STATUS(cukeep_runtime_enter(inner), DOWN);
    if (first == "create") CHECK_REFUSED(DOWN, cukeep_runtime_create_in, inner, "further", 0);
    if (first == "check") CHECK_STATUS(cukeep_device_check(0), DOWN);
    CHECK_OK(cukeep_destroy(id));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "p"); // What the reset destroyed keeps no parent.
    CHECK_STATUS(cukeep_runtime_enter(inner), DOWN);
    CHECK_OK(cukeep_runtime_shutdown(inner, CUKEEP_SHUTDOWN_RELEASE));
    destroy(inner);
    destroy_all({elsewhere, noted('c', inside_device(0))});
    CHECK_EQ(notes(), "pbc");
    CHECK_EQ(counters().abandoned, 1);
    check_clean();
}

CASE(its_shutdown_leaves_the_device_as_it_was, simulated_driver(), each("MODE", {"0", "1"})) {
    const cukeep_runtime outer = GET(cukeep_device_runtime, 0), inner = inside(outer);
    const uint64_t mine = noted('a', inner), neighbour = noted('b', outer), waiting = noted('c', outer);
    Stall &stall = stall_stream(GET(cukeep_stream_borrow, 0, nullptr, 0));
    CHECK_OK(cukeep_handle_use_on({waiting}, DEFAULT_STREAM));
    CHECK_OK(cukeep_destroy(waiting));
    const uint64_t events = cusim_live_count(CUSIM_EVENT);

    CHECK_OK(cukeep_runtime_shutdown(inner, std::stoi(parameter("MODE"))));
    CHECK_EQ(cusim_live_count(CUSIM_EVENT), events);
    destroy_all({mine, neighbour});
    stall.resume.open();
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), parameter("MODE") == "1" ? "abc" : "bc");
}

CASE(the_outer_shutdown_takes_it_along, simulated_driver(), each("OUTER", {"device", "named"}),
     each("MODE", {"0", "1"})) {
    const cukeep_runtime outer = parameter("OUTER") == "device" ? GET(cukeep_device_runtime, 0) : new_runtime();
    const cukeep_runtime inner = inside(outer);
    const uint64_t id = noted('a', inner);
    CHECK_OK(cukeep_runtime_shutdown(outer, std::stoi(parameter("MODE"))));
    CHECK_EQ(notes(), parameter("MODE") == "1" ? "a" : "");
    CHECK_STATUS(cukeep_runtime_enter(inner), DOWN);
    CHECK_REFUSED(DOWN, cukeep_runtime_create_in, outer, "late", 0);
    destroy_all({id, inner.id, outer.id});
    CHECK_EQ(counters().released + counters().abandoned, 1);
    check_clean();
}

CASE(it_can_also_end_with_an_interpreter, simulated_driver(), each("ENDING", {"interpreter", "device"})) {
    const cukeep_runtime interpreter = new_runtime(), device = GET(cukeep_device_runtime, 0), inner = inside(device);
    CHECK_OK(cukeep_depend(inner.id, interpreter.id));
    const uint64_t id = noted('a', inner);
    const bool is_device = parameter("ENDING") == "device";
    check_waits_for(stall_helper(inner), [&] {
        CHECK_OK(cukeep_runtime_shutdown(is_device ? device : interpreter, CUKEEP_SHUTDOWN_ABANDON));
    });
    destroy_all({id, noted('b', is_device ? interpreter : device)});
    CHECK_EQ(notes(), "b");
}

CASE(a_shutdown_misses_no_runtime_that_is_being_created, repeat(20)) {
    const cukeep_runtime outer = new_runtime();
    std::vector<cukeep_runtime> made;
    Latch has_one;
    std::thread creator([&] {
        for (cukeep_runtime inner; cukeep_runtime_create_in(outer, "inner", 0, &inner) == CUKEEP_OK; has_one.open()) {
            made.push_back(inner);
        }
    });
    has_one.wait();
    CHECK_OK(cukeep_runtime_shutdown(outer, CUKEEP_SHUTDOWN_ABANDON));
    creator.join();
    for (const cukeep_runtime inner : made) CHECK_STATUS(cukeep_runtime_enter(inner), DOWN);
}

CASE(bad_arguments_are_named) {
    const cukeep_runtime outer = new_runtime();
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_runtime_create_in, outer, nullptr, 0);
    CHECK_CONTAINS(cukeep_last_error(), "the name is NULL");
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_runtime_create_in, outer, "inner", 1);
    CHECK_CONTAINS(cukeep_last_error(), "the flags 0x1");
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ID, cukeep_runtime_create_in, cukeep_runtime{host_stream().id}, "inner", 0);
    CHECK_CONTAINS(cukeep_last_error(), "names a stream, not a runtime");
    CHECK_STATUS(cukeep_depend(outer.id, inside(outer).id), CUKEEP_ERROR_INVALID_ARGUMENT); // a cycle
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_get_device, inside(PROCESS).id);
    destroy(outer);
    CHECK_REFUSED(CUKEEP_ERROR_STALE, cukeep_runtime_create_in, outer, "inner", 0);
}
