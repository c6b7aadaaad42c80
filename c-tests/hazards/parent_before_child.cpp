// Objects that rest on each other are destroyed in every order.
#include "fake.h"

namespace {

const Option both_forms = each("FORM", {"destroy", "destroy_later"});

void destroy_and_flush(uint64_t id) {
    CHECK_OK((parameter("FORM") == "destroy" ? cukeep_destroy : cukeep_destroy_later)(id));
    CHECK_OK(cukeep_flush());
}

// Destroys four objects, each a child of the one before, in all 24 orders. After each step exactly those are released
// that have no id and no child left.
void destroy_chains(const std::function<std::vector<uint64_t>()> &make_chain) {
    int order[] = {0, 1, 2, 3};
    do {
        std::vector<uint64_t> ids = make_chain();
        const uint64_t live = counters().live;
        for (int index : order) {
            destroy_and_flush(std::exchange(ids[index], 0));
            while (!ids.empty() && ids.back() == 0) ids.pop_back();
            CHECK_EQ(counters().live, ids.empty() ? 0 : live - (4 - ids.size()));
        }
        CHECK_EQ(fake_live_count(), 0);
    } while (std::next_permutation(order, order + 4));
}

} // namespace

CASE(without_cukeep, twin("parent before child")) {
    void *upstream = fake_create(nullptr);
    fake_allocate(upstream, KIB, nullptr);
    fake_destroy(upstream);
}

CASE(four_handles, both_forms) {
    destroy_chains([] {
        std::vector<uint64_t> ids;
        for (void *native = nullptr; ids.size() < 4;) {
            native = fake_create(native);
            ids.push_back(adopt_fake(native).id);
            if (ids.size() > 1) CHECK_OK(cukeep_depend(ids.back(), ids[ids.size() - 2]));
        }
        return ids;
    });
}

CASE(upstream_pool_adaptor_and_buffer, both_forms) {
    destroy_chains([] {
        const cukeep_allocator upstream = fake_memory(), pool = GET(cukeep_allocator_create_pool, upstream, 0, 0);
        const cukeep_allocator adaptor = GET(cukeep_allocator_create_limiting, pool, MIB);
        const cukeep_buffer buffer = GET(cukeep_buffer_create, adaptor, KIB, DEFAULT_STREAM);
        return std::vector{upstream.id, pool.id, adaptor.id, buffer.id};
    });
}

CASE(an_allocator_with_two_upstreams_and_a_buffer_from_each, both_forms) {
    int order[] = {0, 1, 2, 3, 4};
    do {
        const cukeep_allocator first = pool_over(fake_memory(), MIB, MIB), second = fake_memory();
        const cukeep_allocator both = GET(cukeep_allocator_create_fallback, first, second);
        const uint64_t ids[] = {first.id, second.id, both.id, GET(cukeep_buffer_create, both, MIB, DEFAULT_STREAM).id,
                                GET(cukeep_buffer_create, both, MIB, DEFAULT_STREAM).id};
        CHECK_EQ(fake_live_count(), 4);
        int buffers = 2;
        for (int index : order) {
            if (buffers > 0) CHECK(fake_live_count() >= 3); // Both contexts and the pool's chunk.
            destroy_and_flush(ids[index]);
            buffers -= index >= 3;
        }
        CHECK_EQ(fake_live_count(), 0);
        CHECK_EQ(counters().live, 0);
    } while (std::next_permutation(order, order + 5));
}

CASE(on_racing_threads) {
    for (int round = 0; round < 300; ++round) {
        const cukeep_allocator upstream = fake_memory(), pool = GET(cukeep_allocator_create_pool, upstream, 0, 0);
        const uint64_t ids[] = {upstream.id, pool.id, GET(cukeep_buffer_create, pool, KIB, DEFAULT_STREAM).id};
        on_threads(3, [&](int thread) { CHECK_OK(cukeep_destroy(ids[(thread + round) % 3])); });
        CHECK_EQ(fake_live_count(), 0);
    }
}
