// Destroy retires one id, once, and releases what that id was the last to keep alive.
#include "kinds.h"

namespace {

cukeep_status destroy_by_form(int kind, uint64_t id) {
    if (parameter("FORM") == "typed") return destroy_as(Kind(kind), id);
    return parameter("FORM") == "later" ? cukeep_destroy_later(id) : cukeep_destroy(id);
}

const Option every_form = each("FORM", {"untyped", "typed", "later"});

} // namespace

CASE(ok_once_and_then_stale, every_form) {
    const auto ids = Objects().ids();
    for (int kind = 0; kind < KINDS; ++kind) {
        CHECK_OK(destroy_by_form(kind, ids[kind]));
        CHECK_STATUS(destroy_by_form(kind, ids[kind]), CUKEEP_ERROR_STALE);
        CHECK_STATUS(cukeep_destroy(ids[kind]), CUKEEP_ERROR_STALE);
    }
    CHECK_OK(cukeep_flush());
    CHECK_EQ(notes(), "h");
    CHECK_EQ(counters().live, 0);
}

CASE(null_is_ok_and_does_nothing, every_form) {
    const Objects objects;
    for (int kind = 0; kind < KINDS; ++kind) CHECK_OK(destroy_by_form(kind, 0));
    cukeep_finalize(nullptr);
    check_unharmed(objects);
}

CASE(status_speaks_of_the_id_alone_after_a_shutdown, every_form) {
    const cukeep_runtime runtime = new_runtime();
    const auto ids = Objects().ids();
    for (int kind = HANDLE; kind < HOLD; ++kind) CHECK_OK(cukeep_depend(ids[kind], runtime.id));
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON));
    for (int kind = 0; kind < KINDS; ++kind) {
        CHECK_OK(destroy_by_form(kind, ids[kind]));
        CHECK_STATUS(destroy_by_form(kind, ids[kind]), CUKEEP_ERROR_STALE);
    }
    CHECK_OK(destroy_by_form(RUNTIME, runtime.id));
    CHECK_STATUS(destroy_by_form(RUNTIME, runtime.id), CUKEEP_ERROR_STALE);
}

CASE(a_destroyed_id_is_stale_for_every_use_while_its_clone_works) {
    const Objects good;
    for (int kind = 0; kind < KINDS; ++kind) {
        const uint64_t id = GET(cukeep_clone, good.ids()[kind]);
        CHECK_OK(cukeep_destroy(id));
        check_uses_refused(Kind(kind), id, CUKEEP_ERROR_STALE, good);
        check_untyped_uses_refused(id, CUKEEP_ERROR_STALE, good);
    }
    check_unharmed(good);
}

CASE(releases_on_the_calling_thread_before_it_returns) {
    std::thread::id released_on;
    CHECK_OK(cukeep_destroy(adopt([&] { released_on = std::this_thread::get_id(); })));
    CHECK(released_on == std::this_thread::get_id());
}

CASE(an_id_may_be_destroyed_after_its_creating_thread_ended) {
    uint64_t id = 0;
    on_thread([&] { id = noted('a'); });
    on_thread([&] { CHECK_OK(cukeep_destroy(id)); });
    CHECK_EQ(notes(), "a");
}

CASE(the_destructor_gets_native_and_context) {
    static int native, context;
    const auto destructor = +[](void *given_native, void *given_context) -> int32_t {
        CHECK_EQ(given_native, &native);
        CHECK_EQ(given_context, &context);
        note('a');
        return 0;
    };
    const cukeep_handle handle = GET(cukeep_handle_adopt_with, PROCESS, &native, destructor, &context, 0);
    CHECK_EQ(GET(cukeep_handle_native, handle), &native);
    CHECK_OK(cukeep_handle_destroy(handle));
    CHECK_EQ(notes(), "a");
}

CASE(a_failing_destructor_changes_no_status_and_lets_its_parents_go) {
    const auto failing = +[](void *, void *) -> int32_t { return note('c'), 42; };
    int native;
    const cukeep_handle child = GET(cukeep_handle_adopt_with, PROCESS, &native, failing, nullptr, 0);
    hand_over(noted('p'), child.id);
    CHECK_OK(cukeep_handle_destroy(child));
    CHECK_EQ(notes(), "cp");
    CHECK_STATUS(cukeep_handle_destroy(child), CUKEEP_ERROR_STALE);
}

CASE(what_a_destructor_destroys_is_released_after_it_within_the_outer_call) {
    const uint64_t inner = noted('i');
    CHECK_OK(cukeep_destroy(adopt([=] {
        note('(');
        CHECK_OK(cukeep_destroy(inner));
        CHECK_STATUS(cukeep_destroy(inner), CUKEEP_ERROR_STALE);
        note(')');
    })));
    CHECK_EQ(notes(), "()i");
}

CASE(a_destructor_finds_its_own_id_stale) {
    uint64_t id = adopt([&] {
        CHECK_STATUS(cukeep_destroy(id), CUKEEP_ERROR_STALE);
        CHECK_REFUSED(CUKEEP_ERROR_STALE, cukeep_clone, id);
        note('a');
    });
    CHECK_OK(cukeep_destroy(id));
    CHECK_EQ(notes(), "a");
}

CASE(the_last_clone_releases_in_any_order) {
    int order[] = {0, 1, 2};
    do {
        int releases = 0;
        uint64_t ids[3] = {adopt([&] { ++releases; })};
        void *native = GET(cukeep_handle_native, cukeep_handle{ids[0]});
        ids[1] = GET(cukeep_clone, ids[0]);
        ids[2] = GET(cukeep_clone, ids[1]);
        for (int index : order) {
            CHECK_EQ(releases, 0);
            CHECK_EQ(GET(cukeep_handle_native, cukeep_handle{ids[index]}), native);
            CHECK_OK(cukeep_destroy(ids[index]));
            CHECK_STATUS(cukeep_destroy(ids[index]), CUKEEP_ERROR_STALE);
        }
        CHECK_EQ(releases, 1);
    } while (std::next_permutation(order, order + 3));
}

CASE(of_racing_destroys_of_one_id_exactly_one_succeeds) {
    constexpr int count = 50'000;
    std::vector<std::atomic<int>> releases(count), successes(count);
    std::vector<uint64_t> ids;
    for (auto &one : releases) ids.push_back(adopt([&one] { ++one; }));
    on_threads(4, [&](int thread) {
        for (int index = 0; index < count; ++index) {
            const cukeep_status status = (thread % 2 ? cukeep_destroy : cukeep_destroy_later)(ids[index]);
            CHECK(status == CUKEEP_OK || status == CUKEEP_ERROR_STALE);
            successes[index] += status == CUKEEP_OK;
        }
    });
    CHECK_OK(cukeep_flush());
    CHECK_EQ(std::count(successes.begin(), successes.end(), 1), count);
    CHECK_EQ(std::count(releases.begin(), releases.end(), 1), count);
}

CASE(a_clone_is_a_lease_against_a_racing_destroy) {
    constexpr int count = 200'000;
    std::vector<std::atomic<int>> releases(count);
    const auto release = +[](void *native) { ++*static_cast<std::atomic<int> *>(native); };
    std::atomic<uint64_t> current{GET(cukeep_handle_adopt, PROCESS, &releases[0], release, 0).id};
    on_threads(3, [&](int thread) {
        if (thread == 0) {
            for (int index = 1; index <= count; ++index) {
                const uint64_t next =
                    index < count ? GET(cukeep_handle_adopt, PROCESS, &releases[index], release, 0).id : 0;
                CHECK_OK(cukeep_destroy(current.exchange(next)));
            }
        }
        while (const uint64_t id = current) {
            cukeep_handle lease;
            const cukeep_status status = cukeep_clone(id, &lease.id);
            if (status == CUKEEP_ERROR_STALE) continue;
            CHECK_OK(status);
            CHECK_EQ(*static_cast<std::atomic<int> *>(GET(cukeep_handle_native, lease)), 0);
            CHECK_OK(cukeep_handle_destroy(lease));
        }
    });
    CHECK_EQ(std::count(releases.begin(), releases.end(), 1), count);
}

CASE(an_accessor_that_races_a_destroy_runs_no_destructor_and_gives_no_other_native) {
    constexpr int count = 200'000;
    static thread_local bool is_reader;
    static std::atomic<int> releases;
    const auto release = +[](void *) {
        CHECK(!is_reader);
        ++releases;
    };
    std::vector<std::atomic<uint64_t>> ids(count);
    std::atomic<int> latest{0};
    on_threads(2, [&](int thread) {
        is_reader = thread == 1;
        for (int index; (index = latest) < count;) {
            if (is_reader) {
                const cukeep_handle handle{ids[index]};
                void *native = &ids[index];
                const cukeep_status status = handle.id ? cukeep_handle_native(handle, &native) : CUKEEP_OK;
                CHECK(status == CUKEEP_OK || status == CUKEEP_ERROR_STALE);
                CHECK_EQ(native, &ids[index]);
            } else {
                ids[index] = GET(cukeep_handle_adopt, PROCESS, &ids[index], release, 0).id;
                CHECK_OK(cukeep_destroy(ids[index]));
                ++latest;
            }
        }
    });
    CHECK_OK(cukeep_flush());
    CHECK_EQ(releases, count);
}
