// Streams, events and plain memory on a CUDA device.
#include "support.h"

CASE(a_stream_has_the_device_flags_and_priority_asked_for, simulated_driver()) {
    const cukeep_stream usual = GET(cukeep_stream_create, 0, 0, 0);
    const cukeep_stream urgent = GET(cukeep_stream_create, 1, CUKEEP_STREAM_NON_BLOCKING, -1);
    for (const auto &[stream, device] : {std::pair{usual, 0}, std::pair{urgent, 1}}) {
        CUcontext context = nullptr;
        unsigned flags = 99;
        int priority = 99;
        CHECK_CU(cuStreamGetCtx(native(stream), &context));
        CHECK_CU(cuStreamGetFlags(native(stream), &flags));
        CHECK_CU(cuStreamGetPriority(native(stream), &priority));
        CHECK_EQ(context, primary_context(device));
        CHECK_EQ(flags, device ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
        CHECK_EQ(priority, -device);
        CHECK_EQ(GET(cukeep_get_device, stream.id), device);
    }
    destroy(usual, urgent);
    CHECK_EQ(leaks(), "");
    check_clean();
}

CASE(a_borrowed_stream_is_left_alone_and_an_adopted_one_is_destroyed_once, simulated_driver()) {
    use_device(0);
    const CUstream raw = raw_stream();
    destroy(GET(cukeep_stream_borrow, 0, raw, 0));
    CHECK(cusim_is_alive(CUSIM_STREAM, raw));
    const cukeep_stream adopted = GET(cukeep_stream_adopt, 0, raw, 0);
    CHECK_EQ(native(adopted), raw);
    destroy(adopted);
    CHECK_STATUS(cukeep_stream_destroy(adopted), CUKEEP_ERROR_STALE);
    CHECK_EQ(cusim_call_count("cuStreamDestroy"), 1);
    check_clean();
}

CASE(a_stream_of_another_device_is_refused_and_stays_the_callers, simulated_driver()) {
    use_device(1);
    const CUstream raw = raw_stream();
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_borrow, 0, raw, 0);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_adopt, 0, raw, 0);
    CHECK_CU(cuStreamDestroy(raw));
    check_clean();
}

CASE(the_owner_may_destroy_a_borrowed_stream_after_its_ids_and_dependants, simulated_driver(),
     each("MEMORY", {"plain", "pool"})) {
    use_device(0);
    const CUstream raw = raw_stream();
    const cukeep_stream borrowed = GET(cukeep_stream_borrow, 0, raw, 0);
    const cukeep_allocator allocator = allocator_named(parameter("MEMORY"));
    const cukeep_buffer buffer = GET(cukeep_buffer_create, allocator, MIB, borrowed);
    CHECK_CU(cusim_touch(raw, native(buffer), MIB, true));
    destroy(borrowed, buffer);
    CHECK_OK(cukeep_flush());
    CHECK_CU(cuStreamDestroy(raw));
    const cukeep_buffer next = buffer_from(allocator, DEFAULT_STREAM, MIB);
    CHECK_CU(cusim_touch(nullptr, native(next), MIB, true));
    destroy(next);
    check_clean();
}

CASE(the_owner_may_destroy_a_borrowed_stream_that_was_abandoned, simulated_driver()) {
    use_device(0);
    const CUstream raw = raw_stream();
    const cukeep_stream borrowed = GET(cukeep_stream_borrow, 0, raw, 0);
    const cukeep_runtime runtime = new_runtime();
    const uint64_t unrelated = make("adopted");
    hand_over(noted('o', runtime), borrowed.id);
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON));
    destroy(borrowed);
    CHECK_OK(cukeep_flush());
    CHECK_CU(cuStreamDestroy(raw));
    CHECK_OK(cukeep_destroy(unrelated));
    CHECK_EQ(notes(), "");
    check_clean();
}

static void check_fill_and_copy(cukeep_stream stream) {
    const cukeep_buffer first = plain_buffer(stream), second = plain_buffer(stream);
    std::string sent(KIB, 'a'), received(KIB, '?');
    CHECK_OK(cukeep_stream_copy(stream, native(first), sent.data(), KIB));
    CHECK_OK(cukeep_stream_fill(stream, static_cast<char *>(native(first)) + 1, 'b', 2));
    CHECK_OK(cukeep_stream_copy(stream, native(second), native(first), KIB));
    CHECK_OK(cukeep_stream_copy(stream, received.data(), native(second), KIB));
    CHECK_OK(cukeep_stream_synchronize(stream));
    CHECK_EQ(received, sent.replace(1, 2, "bb"));
    destroy(first, second);
}

CASE(fill_and_copy_move_the_bytes, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    check_fill_and_copy(stream);
    CHECK_OK(cukeep_stream_fill(stream, nullptr, 0, 0));
    CHECK_OK(cukeep_stream_copy(stream, nullptr, nullptr, 0));
    destroy(stream);
    check_clean();
}

CASE(a_token_works_and_is_never_destroyed, simulated_driver(), each("TOKEN", {"0", "1", "2"})) {
    void *token = pointer(std::stoul(parameter("TOKEN")));
    for (auto wrap : {cukeep_stream_borrow, cukeep_stream_adopt}) {
        const cukeep_stream stream = GET(wrap, 0, token, 0);
        CHECK_EQ(GET(cukeep_stream_native, stream), token);
        check_fill_and_copy(stream);
        destroy(stream);
    }
    check_clean();
    CHECK_EQ(cusim_call_count("cuStreamDestroy"), 0);
}

CASE(a_release_for_the_per_thread_token_waits_for_the_thread_that_used_it, simulated_driver(),
     each("MEMORY", {"plain", "pool"})) {
    const cukeep_stream token = GET(cukeep_stream_borrow, 0, CU_STREAM_PER_THREAD, 0), other = new_stream();
    const cukeep_allocator allocator = allocator_named(parameter("MEMORY"));
    const cukeep_buffer buffer = GET(cukeep_buffer_create, allocator, MIB, token);
    Stall &stall = stall_stream(token);
    CHECK_OK(cukeep_stream_fill(token, native(buffer), 1, MIB));
    on_thread([&] { destroy(buffer); });
    const cukeep_buffer next = GET(cukeep_buffer_create, allocator, MIB, other);
    CHECK_OK(cukeep_stream_fill(other, native(next), 2, MIB));
    CHECK_EQ(cusim_call_count("cuMemFree"), 0);
    stall.resume.open();
    destroy(next, allocator, token, other);
    CHECK_OK(cukeep_flush());
    // The legacy stream outlives the case, and keeps the events that nothing has asked about since.
    use_device(0);
    CHECK_CU(cuCtxSynchronize());
    CHECK_OK(cukeep_device_trim(0));
    check_clean();
}

CASE(destroying_a_busy_stream_does_not_wait_and_its_work_still_runs, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    Stall &stall = stall_stream(stream);
    enqueue(stream, noting('a'));
    enqueue(stream, noting('b'));
    CHECK_EQ(GET(cukeep_stream_query, stream), 0);
    destroy(stream);
    CHECK_EQ(notes(), "");
    stall.resume.open();
    CHECK(eventually([] { return notes() == "ab"; }));
    check_clean();
}

CASE(synchronize_waits_for_the_work, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    check_waits_for(stall_stream(stream), [&] { CHECK_OK(cukeep_stream_synchronize(stream)); });
    CHECK_EQ(GET(cukeep_stream_query, stream), 1);
    destroy(stream);
    check_clean();
}

CASE(a_function_is_skipped_once_its_runtime_is_down, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    const cukeep_runtime runtime = new_runtime();
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_stream_enqueue(stream, runtime, [](void *) { note('a'); }, nullptr));
    enqueue(stream, noting('b'));
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
    stall.resume.open();
    CHECK_OK(cukeep_stream_synchronize(stream));
    CHECK_EQ(notes(), "b");
    destroy(stream, runtime);
    check_clean();
}

CASE(an_event_orders_streams_even_once_destroyed, simulated_driver(), each("FOLLOWER", {"0", "1"})) {
    const cukeep_stream leader = new_stream(), follower = new_stream(std::stoi(parameter("FOLLOWER")));
    const cukeep_event event = GET(cukeep_event_create, 0, 0);
    CHECK_EQ(GET(cukeep_event_query, event), 1);
    Stall &stall = stall_stream(leader);
    CHECK_OK(cukeep_event_record(event, leader));
    CHECK_EQ(GET(cukeep_event_query, event), 0);
    CHECK_OK(cukeep_stream_wait_event(follower, event));
    destroy(event);
    check_waits_for(stall, [&] { CHECK_OK(cukeep_stream_synchronize(follower)); });
    destroy(leader, follower);
    check_clean();
}

CASE(timing_needs_two_timed_events_that_are_done, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    const cukeep_event start = GET(cukeep_event_create, 0, CUKEEP_EVENT_TIMING);
    const cukeep_event end = GET(cukeep_event_create, 0, CUKEEP_EVENT_TIMING);
    const cukeep_event untimed = GET(cukeep_event_create, 0, 0);
    CHECK_REFUSED(CUKEEP_ERROR_BUSY, cukeep_event_elapsed, start, end);
    CHECK_OK(cukeep_event_record(start, stream));
    CHECK_OK(cukeep_event_record(untimed, stream));
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_event_record(end, stream));
    CHECK_REFUSED(CUKEEP_ERROR_BUSY, cukeep_event_elapsed, start, end);
    check_waits_for(stall, [&] { CHECK_OK(cukeep_event_synchronize(end)); }); // which takes 50 ms at least
    CHECK(GET(cukeep_event_elapsed, start, end) >= 45);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_event_elapsed, start, untimed);
    CHECK_EQ(first_vendor_error().code, 0);
    destroy(stream, start, end, untimed);
    check_clean();
}

CASE(arguments_of_different_devices_are_refused, simulated_driver(), each("OTHER", {"1", "-1"})) {
    const cukeep_stream other = new_stream(std::stoi(parameter("OTHER")));
    const cukeep_event event = GET(cukeep_event_create, 0, 0);
    const cukeep_allocator allocator = device_memory();
    CHECK_STATUS(cukeep_event_record(event, other), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_buffer_create, allocator, KIB, other);
    CHECK_OK(cukeep_event_record(event, DEFAULT_STREAM));
    destroy(other, event, allocator);
    check_clean();
}

CASE(plain_memory_is_on_its_device_and_goes_back_promptly, simulated_driver()) {
    const cukeep_allocator allocator = device_memory(1);
    void *memory = GET(cukeep_malloc, allocator, MIB, DEFAULT_STREAM);
    CHECK_EQ(reinterpret_cast<uintptr_t>(memory) % 256, 0);
    CHECK_EQ(cusim_bytes_in_use(1), MIB);
    CHECK_EQ(GET(cukeep_malloc, allocator, 0, DEFAULT_STREAM), nullptr);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_malloc, allocator, 2048 * MIB, DEFAULT_STREAM);
    CHECK_REFUSED(CUKEEP_ERROR_OUT_OF_MEMORY, cukeep_malloc, allocator, SIZE_MAX, DEFAULT_STREAM);
    CHECK_EQ(first_vendor_error().code, 0);
    CHECK_OK(cukeep_free(memory, DEFAULT_STREAM));
    CHECK_EQ(cusim_bytes_in_use(1), 0);
    CHECK_STATUS(cukeep_free(memory, DEFAULT_STREAM), CUKEEP_ERROR_INVALID_ARGUMENT);
    destroy(allocator);
    check_clean();
}

// ---- A stream dies before its buffer, and another takes its address ----

CASE(a_free_on_the_address_of_a_dead_stream_without_cukeep, simulated_driver(), twin("violation: free-in-use")) {
    use_device(0);
    const CUstream old = raw_stream();
    const CUdeviceptr memory = raw_memory(KIB);
    stall_native(old);
    CHECK_CU(cusim_touch(old, pointer(memory), KIB, true));
    CHECK_CU(cuStreamDestroy(old));
    CHECK_EQ(raw_stream(), old);
    CHECK_CU(cuStreamSynchronize(old));
    cuMemFree(memory);
}

CASE(memory_is_freed_in_the_order_of_a_destroyed_stream, simulated_driver(), each("MEMORY", {"plain", "pool"})) {
    const cukeep_allocator allocator = allocator_named(parameter("MEMORY"));
    const cukeep_stream old = new_stream();
    void *memory = GET(cukeep_malloc, allocator, MIB, old);
    Stall &stall = stall_stream(old);
    CHECK_OK(cukeep_stream_fill(old, memory, 1, MIB));
    destroy(old);
    const cukeep_stream earlier = new_stream();
    CHECK_OK(cukeep_free(memory, old));
    const cukeep_stream later = new_stream(); // at the old one's address, if the pool has let that go
    const cukeep_buffer next = GET(cukeep_buffer_create, allocator, MIB, later);
    CHECK_OK(cukeep_stream_fill(later, native(next), 2, MIB));
    CHECK_EQ(cusim_call_count("cuMemFree"), 0);
    destroy(next, earlier, later, allocator);
    check_waits_for(stall, [] { CHECK_OK(cukeep_flush()); });
    check_clean();
}
