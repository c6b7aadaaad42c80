// cukeep.hpp's adopt, dropping and try_enter.
#include "objects.h"

#include <cukeep.hpp>

#include <memory>

namespace {

struct Thing {
    int closed = 0;
    int close() { return ++closed; }
};

using Adopted = cukeep::adopted<Thing *>;
using Dropping = cukeep::dropping<Adopted>;

template <class... Owners> constexpr bool are_move_only() {
    return ((!std::is_copy_constructible_v<Owners> && !std::is_copy_assignable_v<Owners> &&
             std::is_nothrow_move_constructible_v<Owners> && std::is_nothrow_move_assignable_v<Owners>) &&
            ...);
}
static_assert(are_move_only<Adopted, Dropping, cukeep::dropping<cukeep::stream>>());
static_assert(sizeof(cukeep::dropping<cukeep::stream>) == sizeof(uint64_t));
static_assert(std::is_same_v<decltype(Dropping().clone()), Dropping>);
static_assert(!std::is_move_constructible_v<cukeep::try_enter>);

template <class Native> void check_round_trip(Native native) {
    int calls = 0;
    auto owner = cukeep::adopt(native, [&](Native given) { CHECK(given == native), ++calls; });
    static_assert(std::is_same_v<decltype(owner.native()), Native>);
    CHECK(owner.native() == native);
    owner.reset();
    CHECK_EQ(calls, 1);
}

// The status that the body throws.
cukeep_status thrown_by(const Action &body) {
    try {
        body();
    } catch (const cukeep::error &error) {
        return error.status();
    }
    return CUKEEP_OK;
}

// Its destructor holds a share of `token`.
Adopted holding(const std::shared_ptr<Thing> &token, cukeep_runtime runtime = {}, uint32_t policy = 0) {
    return cukeep::adopt(token.get(), [token](Thing *thing) { thing->close(); }, runtime, policy);
}

} // namespace

CASE(the_native_value_keeps_its_type) {
    enum class Code : int16_t { negative = -5 };
    const Thing constant;
    volatile int changing = 0;
    check_round_trip(&constant);
    check_round_trip(&changing);
    check_round_trip(static_cast<void *>(nullptr));
    check_round_trip(-1);
    check_round_trip(0);
    check_round_trip(~0ULL);
    check_round_trip(Code::negative);
}

CASE(any_callable_and_any_result_will_do) {
    struct [[nodiscard]] Verdict {};
    Thing thing;
    int (*const function)(Thing *) = [](Thing *it) { return it->close(); };
    (void)cukeep::adopt(&thing, function);
    (void)cukeep::adopt(&thing, *function);
    (void)cukeep::adopt(&thing, &Thing::close);
    (void)cukeep::adopt(&thing, std::function<void(Thing *)>(function));
    (void)cukeep::adopt(&thing, [](auto *it) { return std::to_string(it->close()); });
    (void)cukeep::adopt(&thing, [](Thing *it) { return it->close(), Verdict{}; });
    (void)cukeep::adopt(&thing, [only = std::make_unique<int>()](Thing *it) mutable { only.reset(), it->close(); });
    (void)cukeep::adopt(new Thing, std::default_delete<Thing>());
    (void)cukeep::adopt(static_cast<char *>(std::malloc(1)), std::free);
    CHECK_EQ(thing.closed, 7);
    CHECK_EQ(counters().released, 9);
    CHECK_EQ(counters().failed, 0);
}

CASE(the_callable_lives_until_the_last_owner_has_gone) {
    const auto thing = std::make_shared<Thing>();
    Adopted first = holding(thing);
    cukeep::handle plain = first.clone();
    first.reset();
    CHECK(thing.use_count() == 2 && thing->closed == 0);
    CHECK_STATUS(thrown_by([&] { first.native(); }), CUKEEP_ERROR_INVALID_ID);
    plain.reset();
    CHECK(thing.use_count() == 1 && thing->closed == 1);
}

CASE(a_callable_that_throws_counts_as_failed, each("CALL", {"reset", "drop"})) {
    const auto token = std::make_shared<int>();
    auto owner = cukeep::adopt(1, [token](int) { throw 5; });
    parameter("CALL") == "drop" ? owner.drop() : owner.reset();
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().failed, 1);
    CHECK_EQ(cukeep::get<cukeep_get_first_vendor_error>().code, -1);
    CHECK_EQ(token.use_count(), 1);
}

CASE(a_callable_may_end_its_thread) {
    SKIP_ON_WINDOWS("a thread ends without an unwind");
    cukeep::adopt(1, [](int) { pthread_exit(nullptr); }).drop();
    CHECK(eventually([] { return counters().abandoned == 1; }));
}

CASE(after_a_failure_the_pointer_is_the_callers) {
    const auto thing = std::make_shared<Thing>();
    const cukeep::runtime down = cukeep::make<cukeep_runtime_create>("down", 0);
    CHECK_OK(cukeep_runtime_shutdown(down, CUKEEP_SHUTDOWN_ABANDON));
    CHECK_STATUS(thrown_by([&] { holding(thing, down); }), CUKEEP_ERROR_RUNTIME_DOWN);
    CHECK_STATUS(thrown_by([&] { holding(thing, {}, 3); }), CUKEEP_ERROR_INVALID_ARGUMENT);
    void (*const none)(Thing *) = nullptr;
    CHECK_STATUS(thrown_by([&] { (void)cukeep::adopt(thing.get(), none); }), CUKEEP_ERROR_INVALID_ARGUMENT);
    const std::function<void(Thing *)> empty;
    CHECK_STATUS(thrown_by([&] { (void)cukeep::adopt(thing.get(), empty); }), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK(thing.use_count() == 1 && thing->closed == 0);
    CHECK_EQ(counters().live, 0);
}

CASE(the_runtime_and_the_policy_apply) {
    Thing thing;
    cukeep::adopt(&thing, &Thing::close, CUKEEP_RELEASE_INLINE).drop();
    CHECK_EQ(thing.closed, 1);
    const cukeep::runtime plugin = cukeep::make<cukeep_runtime_create>("plugin", 0);
    auto owner = cukeep::adopt(&thing, &Thing::close, plugin);
    CHECK_OK(cukeep_runtime_shutdown(plugin, CUKEEP_SHUTDOWN_ABANDON));
    CHECK_STATUS(thrown_by([&] { owner.native(); }), CUKEEP_ERROR_RUNTIME_DOWN);
    owner.reset();
    CHECK_EQ(thing.closed, 1);
}

CASE(detach_discards_the_callable_uncalled) {
    const auto thing = std::make_shared<Thing>();
    Adopted first = holding(thing), clone;
    clone = first.clone();
    CHECK_STATUS(thrown_by([&] { (void)first.detach(); }), CUKEEP_ERROR_BUSY);
    CHECK(first.native() == thing.get() && thing.use_count() == 2);
    first.reset();
    CHECK(clone.detach() == thing.get());
    CHECK(!clone && thing.use_count() == 1 && thing->closed == 0);
}

CASE(an_owner_that_was_changed_through_its_base_discards_no_other_callable) {
    const auto first = std::make_shared<Thing>(), second = std::make_shared<Thing>();
    Adopted owner = holding(first), other = holding(second);
    std::swap<cukeep::handle>(owner, other);
    CHECK(owner.detach() == second.get());
    CHECK_EQ(first.use_count(), 2);
    other.reset();
    CHECK(first.use_count() == 1 && first->closed == 1);
}

CASE(a_dropping_owner_drops_at_its_end_and_when_assigned_to) {
    Thing thing;
    // A drop abandons an explicit handle, and a destroy releases it.
    const auto make = [&] { return cukeep::adopt(&thing, &Thing::close, CUKEEP_RELEASE_EXPLICIT); };
    {
        Dropping owner = make(), other;
        owner = make();
        CHECK_EQ(counters().abandoned, 1);
        other = std::move(owner);
        Dropping &itself = other;
        other = std::move(itself);
        CHECK(!owner && other.native() == &thing);
        const auto clone = other.clone();
        other = {};
        const cukeep::dropping<cukeep::handle> plain = make();
    }
    CHECK_EQ(counters().abandoned, 3);
    CHECK_EQ(thing.closed, 0);
    Dropping(make()).reset();
    CHECK_EQ(thing.closed, 1);
    CHECK_EQ(counters().stale_destroys, 0);
}

CASE(a_shutdown_waits_for_the_scope_of_an_entry) {
    const cukeep::runtime plugin = cukeep::make<cukeep_runtime_create>("plugin", 0);
    Stall &stall = Stall::create();
    Latch may_end;
    std::thread caller([&] {
        if (const cukeep::try_enter inside{plugin}) stall.stop();
        may_end.wait(); // The end of the thread would leave the runtime too.
    });
    stall.reached.wait();
    check_waits_for(stall, [&] { CHECK_OK(cukeep_runtime_shutdown(plugin, CUKEEP_SHUTDOWN_ABANDON)); });
    may_end.open();
    caller.join();
}

CASE(a_refused_entry_leaves_nothing) {
    const cukeep::runtime plugin = cukeep::make<cukeep_runtime_create>("plugin", 0);
    CHECK_OK(cukeep_runtime_enter(plugin));
    CHECK_OK(cukeep_runtime_shutdown(plugin, CUKEEP_SHUTDOWN_ABANDON));
    {
        const cukeep::try_enter process, late{plugin};
        CHECK(process && !late);
        CHECK_STATUS(late.status(), CUKEEP_ERROR_RUNTIME_DOWN);
    }
    CHECK_OK(cukeep_runtime_leave(plugin));
    CHECK_STATUS(cukeep_runtime_leave({}), CUKEEP_ERROR_INVALID_ARGUMENT);
}
