// The host device's streams and events.
#include "objects.h"

namespace {

void synchronize(cukeep_stream stream) { CHECK_OK(cukeep_stream_synchronize(stream)); }

} // namespace

CASE(work_runs_asynchronously_in_order_and_once) {
    const cukeep_stream stream = host_stream();
    CHECK_EQ(GET(cukeep_stream_query, stream), 1);
    Stall &stall = stall_stream(stream);
    int next = 0;
    for (int index = 0; index < 20'000; ++index) {
        enqueue(stream, [&next, index] { CHECK_EQ(next++, index); });
        if (index == 10'000) {
            CHECK_EQ(next, 0);
            CHECK_EQ(GET(cukeep_stream_query, stream), 0);
            check_waits_for(stall, [=] { synchronize(stream); });
        }
    }
    synchronize(stream);
    CHECK_EQ(next, 20'000);
    CHECK_EQ(GET(cukeep_stream_query, stream), 1);
}

CASE(work_from_several_threads_never_overlaps_and_keeps_each_threads_order) {
    const cukeep_stream stream = host_stream();
    std::atomic<int> running{0};
    on_threads(4, [&](int) {
        int next = 0;
        for (int index = 0; index < 3000; ++index) {
            enqueue(stream, [&, index] {
                CHECK_EQ(++running, 1);
                CHECK_EQ(next++, index);
                --running;
            });
            if (index % 100 == 99) {
                synchronize(stream);
                CHECK_EQ(next, index + 1);
            }
        }
    });
}

CASE(synchronize_is_not_a_bounded_wait) {
    cukeep_set_wait_limit(1);
    const cukeep_stream stream = host_stream();
    check_waits_for(stall_stream(stream), [=] { synchronize(stream); });
}

CASE(synchronize_does_not_wait_for_later_work) {
    const cukeep_stream stream = host_stream();
    std::atomic<bool> stop{false};
    Latch stopped;
    Action again = [&] { stop ? stopped.open() : enqueue(stream, again); };
    enqueue(stream, again);
    synchronize(stream);
    stop = true;
    stopped.wait();
    synchronize(stream);
}

CASE(a_thousand_streams_cost_no_idle_threads) {
    std::vector<cukeep_stream> streams;
    for (int index = 0; index < 1000; ++index) streams.push_back(host_stream());
    CHECK_EQ(thread_count(), 1);
    std::atomic<int> done{0};
    for (cukeep_stream stream : streams) {
        enqueue(stream, [&] { ++done; });
        synchronize(stream);
    }
    CHECK(thread_count() < 100);
    for (cukeep_stream stream : streams) enqueue(stream, [&] { ++done; });
    CHECK(eventually([&] { return done == 2000 && thread_count() == 1; }));
    enqueue(streams[0], noting('a'));
    CHECK(eventually([] { return notes() == "a"; }));
}

CASE(blocked_streams_stall_no_other) {
    std::vector<Stall *> stalls;
    for (int index = 0; index < 200; ++index) stalls.push_back(&stall_stream(host_stream()));
    const cukeep_stream free_stream = host_stream();
    enqueue(free_stream, noting('a'));
    synchronize(free_stream);
    CHECK_EQ(notes(), "a");
    for (Stall *stall : stalls) stall->resume.open();
}

CASE(streams_that_become_ready_together_all_get_a_thread) {
    for (int round = 0; round < 30; ++round) {
        std::atomic<int> arrived{0};
        std::vector<cukeep_stream> streams{host_stream(), host_stream(), host_stream(), host_stream()};
        for (cukeep_stream stream : streams) {
            enqueue(stream, [&] {
                ++arrived;
                CHECK(eventually([&] { return arrived == 4; }));
            });
        }
        for (cukeep_stream stream : streams) synchronize(stream);
    }
}

CASE(destroy_never_waits_and_pending_work_still_runs) {
    const cukeep_stream stream = host_stream();
    Stall &stall = stall_stream(stream);
    enqueue(stream, noting('a'));
    CHECK_OK(cukeep_stream_destroy(stream));
    enqueue(host_stream(), noting('n'));
    CHECK(eventually([] { return notes() == "n"; }));
    stall.resume.open();
    CHECK(eventually([] { return notes() == "na"; }));
}

CASE(a_stream_may_be_destroyed_while_another_thread_synchronizes_it) {
    const cukeep_stream stream = host_stream();
    Stall &stall = stall_stream(stream);
    std::thread waiter([&] {
        const cukeep_status status = cukeep_stream_synchronize(stream);
        CHECK(status == CUKEEP_OK ? stall.resume.is_open() : status == CUKEEP_ERROR_STALE);
    });
    usleep(20'000); // Either order is right, but the one in which the waiter is first is the point.
    CHECK_OK(cukeep_stream_destroy(stream));
    stall.resume.open();
    waiter.join();
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, 0);
}

CASE(work_of_a_runtime_that_went_down_is_skipped_and_the_stream_goes_on) {
    const cukeep_stream stream = host_stream();
    const cukeep_runtime down = new_runtime(), unnamed = new_runtime();
    Stall &stall = stall_stream(stream);
    enqueue(stream, noting('!'), down);
    enqueue(stream, noting('a'), unnamed);
    CHECK_OK(cukeep_runtime_shutdown(down, CUKEEP_SHUTDOWN_RELEASE));
    for (cukeep_runtime runtime : {down, unnamed}) CHECK_OK(cukeep_runtime_destroy(runtime));
    stall.resume.open();
    synchronize(stream);
    CHECK_EQ(notes(), "a");
}

CASE(a_callback_cannot_wait_for_its_own_stream) {
    const cukeep_stream stream = host_stream();
    const cukeep_event event = host_event();
    Stall &stall = stall_stream(stream);
    enqueue(stream, [=] {
        CHECK_STATUS(cukeep_stream_synchronize(stream), CUKEEP_ERROR_BUSY);
        CHECK_STATUS(cukeep_event_synchronize(event), CUKEEP_ERROR_BUSY);
        note('a');
    });
    CHECK_OK(cukeep_event_record(event, stream));
    stall.resume.open();
    synchronize(stream);
    CHECK_EQ(notes(), "a");
}

CASE(copy_and_fill_are_ordered_and_exact) {
    const cukeep_stream stream = host_stream();
    std::string first = "........", second = "--------";
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_stream_fill(stream, &first[1], 'a', 5));
    CHECK_OK(cukeep_stream_copy(stream, &second[1], &first[3], 4));
    CHECK_OK(cukeep_stream_fill(stream, &first[2], 'b', 3));
    CHECK_OK(cukeep_stream_fill(stream, &first[0], '!', 0));
    CHECK_OK(cukeep_stream_copy(stream, &second[0], &first[0], 0));
    CHECK_EQ(first + second, "........--------");
    stall.resume.open();
    synchronize(stream);
    CHECK_EQ(first + second, ".abbba..-aaa.---");
}

CASE(a_borrowed_stream_is_the_same_queue, each("OWNER", {"created", "default"})) {
    const bool created = parameter("OWNER") == "created";
    const cukeep_stream owner = created ? host_stream() : GET(cukeep_stream_borrow, CUKEEP_HOST, nullptr, 0);
    void *native = GET(cukeep_stream_native, owner);
    CHECK_EQ(native != nullptr, created);
    const cukeep_stream borrowed = GET(cukeep_stream_borrow, CUKEEP_HOST, native, 0);
    CHECK_EQ(GET(cukeep_stream_native, borrowed), native);
    check_waits_for(stall_stream(owner), [=] { synchronize(borrowed); });
}

CASE(a_null_stream_is_the_default_stream_of_the_device_that_another_argument_names) {
    const cukeep_event event = host_event();
    Stall &stall = stall_stream(GET(cukeep_stream_borrow, CUKEEP_HOST, nullptr, 0));
    CHECK_OK(cukeep_event_record(event, DEFAULT_STREAM));
    CHECK_OK(cukeep_stream_wait_event(DEFAULT_STREAM, event));
    check_waits_for(stall, [=] { CHECK_OK(cukeep_event_synchronize(event)); });
}

CASE(a_null_stream_is_refused_where_nothing_names_a_device) {
    char bytes[2];
    CHECK_STATUS(cukeep_stream_synchronize(DEFAULT_STREAM), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_stream_enqueue(DEFAULT_STREAM, PROCESS, do_nothing, nullptr), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_stream_fill(DEFAULT_STREAM, bytes, 0, 1), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_stream_copy(DEFAULT_STREAM, bytes, bytes + 1, 1), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_query, DEFAULT_STREAM);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_stream_native, DEFAULT_STREAM);
}

CASE(an_event_that_was_never_recorded_is_done) {
    const cukeep_stream stream = host_stream();
    const cukeep_event event = host_event();
    CHECK_EQ(GET(cukeep_event_query, event), 1);
    CHECK_OK(cukeep_event_synchronize(event));
    CHECK_OK(cukeep_stream_wait_event(stream, event));
    synchronize(stream);
}

CASE(an_event_covers_the_work_before_its_record_and_none_after) {
    const cukeep_stream stream = host_stream();
    const cukeep_event event = host_event();
    Stall &before = stall_stream(stream), &after = Stall::create();
    CHECK_OK(cukeep_event_record(event, stream));
    enqueue(stream, [&after] { after.stop(); });
    CHECK_EQ(GET(cukeep_event_query, event), 0);
    check_waits_for(before, [=] { CHECK_OK(cukeep_event_synchronize(event)); });
    CHECK_EQ(GET(cukeep_event_query, event), 1);
    CHECK_OK(cukeep_event_record(event, stream));
    CHECK_EQ(GET(cukeep_event_query, event), 0);
    after.resume.open();
}

CASE(a_wait_is_for_the_record_at_that_time_whatever_becomes_of_event_and_stream) {
    const cukeep_stream first = host_stream(), second = host_stream();
    const cukeep_event event = host_event();
    Stall &stall = stall_stream(first);
    enqueue(first, noting('a'));
    CHECK_OK(cukeep_event_record(event, first));
    CHECK_OK(cukeep_stream_wait_event(second, event));
    enqueue(second, noting('b'));
    CHECK_OK(cukeep_event_record(event, host_stream()));
    CHECK_OK(cukeep_event_synchronize(event));
    for (uint64_t id : {event.id, first.id}) CHECK_OK(cukeep_destroy(id));
    check_waits_for(stall, [=] { synchronize(second); });
    CHECK_EQ(notes(), "ab");
}

CASE(a_thousand_streams_wait_for_each_other_without_a_thread_each) {
    cukeep_stream previous = host_stream();
    const cukeep_event event = host_event();
    Stall &stall = stall_stream(previous);
    int next = 0;
    for (int index = 0; index < 1000; ++index) {
        CHECK_OK(cukeep_event_record(event, previous));
        previous = host_stream();
        CHECK_OK(cukeep_stream_wait_event(previous, event));
        enqueue(previous, [&next, index] { CHECK_EQ(next++, index); });
    }
    CHECK(eventually([] { return thread_count() < 100; }));
    stall.resume.open();
    synchronize(previous);
    CHECK_EQ(next, 1000);
}

CASE(elapsed_is_the_time_between_two_records_as_the_stream_reached_them) {
    const cukeep_stream stream = host_stream();
    const cukeep_event start = GET(cukeep_event_create, CUKEEP_HOST, CUKEEP_EVENT_TIMING), untimed = host_event();
    const cukeep_event end = GET(cukeep_event_create, CUKEEP_HOST, CUKEEP_EVENT_TIMING);
    float milliseconds = -1;
    CHECK(cukeep_event_elapsed(start, end, &milliseconds) != CUKEEP_OK);
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_event_record(start, stream));
    enqueue(stream, [] { usleep(20'000); });
    for (cukeep_event event : {end, untimed}) CHECK_OK(cukeep_event_record(event, stream));
    CHECK(cukeep_event_elapsed(start, end, &milliseconds) != CUKEEP_OK);
    stall.resume.open();
    synchronize(stream);
    CHECK(cukeep_event_elapsed(start, untimed, &milliseconds) != CUKEEP_OK);
    CHECK_EQ(milliseconds, -1);
    milliseconds = GET(cukeep_event_elapsed, start, end);
    CHECK(milliseconds >= 20 && milliseconds < 19'000);
}
