// Giving a handle's pointer back.
#include "support.h"

namespace {

constexpr cukeep_status BUSY = CUKEEP_ERROR_BUSY, STALE = CUKEEP_ERROR_STALE, DOWN = CUKEEP_ERROR_RUNTIME_DOWN;

#define EACH_ID each("ID", {"first", "clone"})

// The handle's only id, which is a clone if the parameter ID says so.
cukeep_handle only_id(uint64_t first) {
    if (parameter("ID") != "clone") return {first};
    const uint64_t clone = GET(cukeep_clone, first);
    CHECK_OK(cukeep_destroy(first));
    return {clone};
}

// The pointer of a handle from `placed` is its letter.
char detach(cukeep_handle handle) {
    return static_cast<char>(reinterpret_cast<intptr_t>(GET(cukeep_handle_detach, handle)));
}

void check_held(cukeep_handle handle) {
    CHECK_REFUSED(BUSY, cukeep_handle_detach, handle);
    CHECK(native(handle));
}

} // namespace

CASE(no_destructor_runs_and_the_id_ends, EACH_POLICY, EACH_ID,
     each("WHERE", {"here", "thread", "hold", "destructor"})) {
    const cukeep_handle handle = only_id(placed(policy(), 'a'));
    const Action work = [&] { CHECK_EQ(detach(handle), 'a'); };
    const std::string where = parameter("WHERE");
    const cukeep_hold hold = where == "hold" ? GET(cukeep_hold_create) : cukeep_hold{0};
    if (where == "destructor") CHECK_OK(cukeep_destroy(adopt(work)));
    else if (where == "thread") on_thread(work);
    else work();
    CHECK_EQ(counters().live, 0);
    destroy(hold);
    CHECK_REFUSED(STALE, cukeep_handle_detach, handle);
    CHECK_STATUS(cukeep_destroy(handle.id), STALE);
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "");
    CHECK_EQ(counters().abandoned, 0);
}

CASE(it_is_busy_until_the_other_holder_has_gone, EACH_ID, each("HOLDER", {"clone", "child", "queued child"})) {
    const cukeep_handle handle = only_id(placed(BACKGROUND, 'a'));
    const std::string holder = parameter("HOLDER");
    uint64_t other = holder == "clone" ? GET(cukeep_clone, handle.id) : adopt([] {});
    if (holder != "clone") CHECK_OK(cukeep_depend(other, handle.id));
    if (holder == "queued child") CHECK_OK(cukeep_destroy(std::exchange(other, GET(cukeep_hold_create).id)));
    check_held(handle);
    CHECK_CONTAINS(cukeep_last_error(), "holds the handle");
    CHECK_OK(cukeep_destroy(other));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(detach(handle), 'a');
    CHECK_EQ(notes(), "");
}

CASE(its_parents_go_as_after_a_destroy, EACH_POLICY) {
    const cukeep_handle child{placed(BACKGROUND, 'c')};
    const uint64_t parent = placed(policy(), 'p');
    CHECK_OK(cukeep_depend(child.id, parent));
    CHECK_OK(cukeep_drop(parent));
    CHECK_EQ(detach(child), 'c');
    CHECK_EQ(notes(), "p");
}

CASE(it_is_busy_while_a_declared_stream_has_work, EACH_DEVICE) {
    const cukeep_stream stream = new_stream(device());
    const cukeep_handle handle{placed(BACKGROUND, 'a')};
    Stall &stall = stall_stream(stream);
    CHECK_OK(cukeep_handle_use_on(handle, stream));
    check_held(handle);
    CHECK_CONTAINS(cukeep_last_error(), "synchronize");
    stall.resume.open();
    CHECK_OK(cukeep_stream_synchronize(stream));
    destroy(stream);
    CHECK_EQ(detach(handle), 'a');
    check_clean();
}

CASE(after_a_refusal_the_streams_later_work_still_counts, EACH_DEVICE) {
    const cukeep_stream stream = new_stream(device());
    const cukeep_handle handle{noted('a')};
    Stall &earlier = stall_stream(stream);
    CHECK_OK(cukeep_handle_use_on(handle, stream));
    check_held(handle);
    earlier.resume.open();
    Stall &later = stall_stream(stream);
    destroy(handle);
    CHECK_EQ(notes(), "");
    later.resume.open();
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "a");
}

CASE(it_is_busy_during_a_capture_and_while_a_graph_keeps_the_handle, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    const cukeep_handle before{placed(BACKGROUND, 'b')}, within{placed(BACKGROUND, 'w')};
    CUgraph graph = nullptr;
    use_device(0);
    CHECK_OK(cukeep_handle_use_on(before, stream));
    CHECK_CU(cuStreamBeginCapture(native(stream), CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(cukeep_handle_use_on(within, stream));
    check_held(before);
    CHECK_CU(cuStreamEndCapture(native(stream), &graph));
    CHECK_EQ(detach(before), 'b');
    check_held(within);
    CHECK_CU(cuGraphDestroy(graph));
    void *given = nullptr;
    CHECK(eventually([&] { return cukeep_handle_detach(within, &given) == CUKEEP_OK; }));
    CHECK_EQ(notes(), "");
}

CASE(a_librarys_handle_becomes_the_callers, simulated_driver(), each("WAY", {"create", "lease"})) {
    const auto obtain = parameter("WAY") == "lease" ? cukeep_handle_lease : cukeep_handle_create;
    const cukeep_handle handle = GET(obtain, 0, "cublas");
    const cukeep_stream stream = new_stream();
    const cukeep_buffer workspace = plain_buffer(stream);
    CHECK_OK(cukeep_handle_set_stream(handle, stream));
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_handle_detach, handle);
    CHECK_OK(cukeep_handle_set_workspace(handle, workspace));
    CHECK_OK(cukeep_handle_set_stream(handle, DEFAULT_STREAM));
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_handle_detach, handle);
    CHECK_CONTAINS(cukeep_last_error(), "workspace");
    CHECK_OK(cukeep_handle_set_workspace(handle, {0}));

    void *const mine = GET(cukeep_handle_detach, handle);
    const cukeep_handle next = GET(cukeep_handle_lease, 0, "cublas");
    CHECK(native(next) != mine);
    destroy(next, workspace, stream);
    CHECK_OK(cukeep_flush());
    CHECK_OK(cukeep_device_trim(0));
    use_device(0);
    CHECK_CU(cusim_handle_work(mine, 0));
    CHECK_EQ(raw_cublas().destroy(mine), 0);
    CHECK_OK(cukeep_runtime_shutdown(GET(cukeep_device_runtime, 0), CUKEEP_SHUTDOWN_RELEASE));
    check_clean();
}

CASE(a_borrowed_default_stream_needs_no_keeping, simulated_driver()) {
    const cukeep_handle handle = GET(cukeep_handle_create, 0, "cublas");
    const cukeep_stream stream = GET(cukeep_stream_borrow, 0, nullptr, 0);
    CHECK_OK(cukeep_handle_set_stream(handle, stream));
    destroy(stream);
    void *const mine = GET(cukeep_handle_detach, handle);
    use_device(0);
    CHECK_CU(cusim_handle_work(mine, 0));
    CHECK_EQ(raw_cublas().destroy(mine), 0);
    check_clean();
}

CASE(no_pointer_comes_back_from_a_reset, simulated_driver(), each("KIND", {"handle", "adopted"})) {
    const cukeep_handle handle{make(parameter("KIND"))};
    CHECK_CU(cuDevicePrimaryCtxReset(0));
    CHECK_REFUSED(DOWN, cukeep_handle_detach, handle);
    destroy(handle);
    check_clean();
}

CASE(a_forked_child_is_refused) {
    const cukeep_handle handle{placed(BACKGROUND, 'a')};
    in_child([&] {
        CHECK_REFUSED(CUKEEP_ERROR_FORKED, cukeep_handle_detach, handle);
        CHECK_EQ(detach({placed(BACKGROUND, 'b')}), 'b');
    });
    CHECK_EQ(detach(handle), 'a');
}

CASE(bad_arguments_leave_the_handle_alone) {
    const cukeep_handle handle{placed(BACKGROUND, 'a')};
    CHECK_STATUS(cukeep_handle_detach(handle, nullptr), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ID, cukeep_handle_detach, cukeep_handle{0});
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ID, cukeep_handle_detach, cukeep_handle{host_stream().id});
    destroy(handle);
    CHECK_EQ(notes(), "a");
}

CASE(a_snapshots_text_is_not_given_away) {
    const cukeep_handle snapshot = GET(cukeep_snapshot_create);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_handle_detach, snapshot);
    CHECK_CONTAINS(static_cast<const char *>(native(snapshot)), "objects");
    destroy(snapshot);
    CHECK_EQ(counters().released, 0);
}

CASE(in_a_race_the_pointer_is_given_back_or_destroyed, EACH_ID,
     each("RIVAL", {"clone", "destroy", "detach", "shutdown"})) {
    constexpr int COUNT = 5000;
    const std::string rival = parameter("RIVAL");
    const cukeep_runtime runtime = new_runtime();
    std::vector<std::atomic<int>> endings(COUNT);
    std::vector<cukeep_handle> handles;
    const cukeep_destructor end = [](void *count) { ++*static_cast<std::atomic<int> *>(count); };
    for (auto &count : endings) handles.push_back(only_id(GET(cukeep_handle_adopt, runtime, &count, end, 0).id));

    std::atomic<int> at{0};
    const auto try_detach = [&](int index) {
        void *given = nullptr;
        const cukeep_status status = cukeep_handle_detach(handles[index], &given);
        CHECK(status == CUKEEP_OK || status == BUSY || status == STALE || (status == DOWN && rival == "shutdown"));
        if (status == CUKEEP_OK) end(given);
    };
    on_threads(2, [&](int thread) {
        if (thread == 0) {
            for (; at < COUNT; ++at) try_detach(at);
        } else if (rival == "shutdown") {
            CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
        } else {
            for (int index; (index = at) < COUNT;) {
                uint64_t clone = 0;
                if (rival == "detach") try_detach(index);
                if (rival == "destroy") cukeep_destroy(handles[index].id);
                if (rival != "clone") continue;
                const cukeep_status status = cukeep_clone(handles[index].id, &clone);
                CHECK(status == STALE || (status == CUKEEP_OK && endings[index] == 0));
                CHECK_OK(cukeep_destroy(clone));
            }
        }
    });
    for (const cukeep_handle handle : handles) cukeep_destroy(handle.id);
    for (const auto &count : endings) CHECK_EQ(count.load(), 1);
    CHECK_EQ(counters().released, COUNT);
}
