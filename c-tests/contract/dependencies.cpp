// Children keep parents alive.
#include "objects.h"

#include <set>

CASE(a_parent_goes_after_its_last_child) {
    const uint64_t parent = noted('p'), first = noted('a'), second = noted('b');
    CHECK_OK(cukeep_depend(first, parent));
    hand_over(parent, second);
    CHECK_REFUSED(CUKEEP_ERROR_STALE, cukeep_handle_native, cukeep_handle{parent});
    CHECK_OK(cukeep_destroy(first));
    CHECK_EQ(notes(), "a");
    CHECK_OK(cukeep_destroy(second));
    CHECK_EQ(notes(), "abp");
}

CASE(a_parent_with_an_id_outlives_its_child) {
    const uint64_t parent = noted('p'), child = noted('c');
    CHECK_OK(cukeep_depend(child, parent));
    CHECK_OK(cukeep_destroy(child));
    CHECK_EQ(notes(), "c");
    CHECK_OK(cukeep_destroy(parent));
    CHECK_EQ(notes(), "cp");
}

CASE(an_edge_joins_objects_and_not_ids) {
    const uint64_t parent = noted('p'), child = noted('c');
    const uint64_t parent_clone = GET(cukeep_clone, parent), child_clone = GET(cukeep_clone, child);
    CHECK_OK(cukeep_depend(child_clone, parent_clone));
    CHECK_OK(cukeep_undepend(child, parent));
    hand_over(parent_clone, child_clone);
    CHECK_OK(cukeep_destroy(child_clone));
    CHECK_OK(cukeep_destroy(parent));
    CHECK_EQ(notes(), "");
    CHECK_OK(cukeep_destroy(child));
    CHECK_EQ(notes(), "cp");
}

CASE(repeating_depend_adds_nothing) {
    const uint64_t parent = noted('p'), child = noted('c');
    for (int round = 0; round < 3; ++round) CHECK_OK(cukeep_depend(child, parent));
    CHECK_OK(cukeep_undepend(child, parent));
    CHECK_STATUS(cukeep_undepend(child, parent), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_OK(cukeep_destroy(parent));
    CHECK_EQ(notes(), "p");
}

CASE(undepend_removes_only_an_edge_that_depend_made) {
    const cukeep_allocator memory = host_memory();
    const cukeep_stream stream = host_stream();
    const cukeep_buffer buffer = GET(cukeep_buffer_create, memory, KIB, stream);
    CHECK_STATUS(cukeep_undepend(buffer.id, stream.id), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_undepend(buffer.id, memory.id), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_OK(cukeep_depend(buffer.id, memory.id));
    CHECK_OK(cukeep_undepend(buffer.id, memory.id));
    hand_over(noted('m'), memory.id);
    CHECK_OK(cukeep_allocator_destroy(memory));
    CHECK_EQ(notes(), "");
    CHECK_OK(cukeep_buffer_destroy(buffer));
    CHECK_EQ(notes(), "m");
}

CASE(a_cycle_is_refused) {
    const uint64_t a = noted('a'), b = noted('b'), c = noted('c');
    CHECK_STATUS(cukeep_depend(a, a), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_depend(a, GET(cukeep_clone, a)), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_OK(cukeep_depend(a, b));
    CHECK_STATUS(cukeep_depend(b, a), CUKEEP_ERROR_INVALID_ARGUMENT);
    hand_over(c, b);
    CHECK_OK(cukeep_undepend(a, b));
    CHECK_OK(cukeep_depend(b, a));
    CHECK_OK(cukeep_destroy(b));
    CHECK_EQ(notes(), "bc");
}

CASE(a_cycle_through_the_librarys_own_edges_is_refused) {
    const cukeep_allocator memory = host_memory(), pool = GET(cukeep_allocator_create_pool, memory, 0, 0);
    const cukeep_stream stream = host_stream();
    const cukeep_buffer buffer = GET(cukeep_buffer_create, pool, KIB, stream);
    CHECK_STATUS(cukeep_depend(memory.id, pool.id), CUKEEP_ERROR_INVALID_ARGUMENT);
    for (uint64_t ancestor : {memory.id, pool.id, stream.id}) {
        CHECK_STATUS(cukeep_depend(ancestor, buffer.id), CUKEEP_ERROR_INVALID_ARGUMENT);
    }
}

CASE(of_two_racing_edges_that_form_a_cycle_one_is_refused) {
    constexpr int count = 20'000;
    std::vector<uint64_t> ids;
    std::vector<std::atomic<int>> accepted(count);
    for (int index = 0; index < 2 * count; ++index) ids.push_back(adopt([] {}));
    on_threads(2, [&](int thread) {
        for (int pair = 0; pair < count; ++pair) {
            accepted[pair] += cukeep_depend(ids[2 * pair + thread], ids[2 * pair + 1 - thread]) == CUKEEP_OK;
        }
    });
    CHECK_EQ(std::count(accepted.begin(), accepted.end(), 1), count);
    for (uint64_t id : ids) CHECK_OK(cukeep_destroy(id));
    CHECK_EQ(counters().live, 0);
}

CASE(depend_that_races_the_parents_destroy_keeps_it_or_is_stale) {
    constexpr int count = 20'000;
    std::vector<std::atomic<int>> releases(count);
    std::vector<uint64_t> parents;
    for (auto &one : releases) parents.push_back(adopt([&one] { ++one; }));
    std::atomic<int> reached{0};
    on_threads(2, [&](int thread) {
        for (int index = 0; index < count; ++index) {
            if (thread == 0) {
                while (reached < index) std::this_thread::yield();
                CHECK_OK(cukeep_destroy(parents[index]));
                continue;
            }
            const uint64_t child = adopt([] {});
            reached = index;
            const cukeep_status status = cukeep_depend(child, parents[index]);
            CHECK(status == CUKEEP_OK ? releases[index] == 0 : status == CUKEEP_ERROR_STALE);
            CHECK_OK(cukeep_destroy(child));
        }
    });
    CHECK_OK(cukeep_flush());
    CHECK_EQ(std::count(releases.begin(), releases.end(), 1), count);
}

// A depend that walked the chain would not finish in time, and a recursive release or search would overflow the stack.
CASE(a_chain_of_a_million_needs_no_stack, each("END", {"destroy", "later", "shutdown", "nested"})) {
    constexpr uintptr_t length = 1'000'000;
    static uintptr_t next = length;
    static std::vector<uint64_t> ids(length + 1);
    static const bool nested = parameter("END") == "nested";
    const auto release = +[](void *link) {
        CHECK_EQ(reinterpret_cast<uintptr_t>(link), next);
        --next;
        if (nested) CHECK_OK(cukeep_destroy(ids[next]));
    };
    const cukeep_runtime runtime = new_runtime();
    for (uintptr_t link = 1; link <= length; ++link) {
        ids[link] = GET(cukeep_handle_adopt, runtime, reinterpret_cast<void *>(link), release, 0).id;
        if (link > 1 && !nested) CHECK_OK(cukeep_depend(ids[link], ids[link - 1]));
    }
    if (!nested) {
        CHECK_STATUS(cukeep_depend(ids[1], ids[length]), CUKEEP_ERROR_INVALID_ARGUMENT);
        for (uintptr_t link = 1; link < length; ++link) CHECK_OK(cukeep_destroy(ids[link]));
    }
    CHECK_EQ(next, length);
    if (parameter("END") == "shutdown") CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
    CHECK_OK((parameter("END") == "later" ? cukeep_destroy_later : cukeep_destroy)(ids[length]));
    CHECK_OK(cukeep_flush());
    CHECK_EQ(next, 0);
}

// A depend that searched the child's parents, or the parent's children, would not finish in time.
CASE(an_object_may_have_any_number_of_parents_or_children, each("MANY", {"parents", "children"})) {
    constexpr int count = 500'000;
    int released = 0;
    const bool parents = parameter("MANY") == "parents";
    const uint64_t hub = adopt([&] { CHECK_EQ(released, parents ? 0 : count), note('h'); });
    std::vector<uint64_t> ids;
    for (int index = 0; index < count; ++index) {
        ids.push_back(adopt([&] { ++released; }));
        CHECK_OK(parents ? cukeep_depend(hub, ids.back()) : cukeep_depend(ids.back(), hub));
    }
    if (!parents) CHECK_OK(cukeep_destroy(hub));
    for (uint64_t id : ids) CHECK_OK(cukeep_destroy(id));
    if (parents) CHECK_OK(cukeep_destroy(hub));
    CHECK_EQ(released, count);
    CHECK_EQ(notes(), "h");
}

// There are 2^64 paths from the bottom to the top.
CASE(the_search_for_a_cycle_visits_no_object_twice) {
    const uint64_t top = adopt([] {});
    uint64_t bottom = top;
    for (int level = 0; level < 64; ++level) {
        const uint64_t join = adopt([] {});
        for (int side = 0; side < 2; ++side) {
            const uint64_t middle = adopt([] {});
            CHECK_OK(cukeep_depend(middle, bottom));
            CHECK_OK(cukeep_depend(join, middle));
        }
        bottom = join;
    }
    const uint64_t child = adopt([] {}), parent = adopt([] {});
    CHECK_OK(cukeep_depend(adopt([] {}), child));
    CHECK_OK(cukeep_depend(parent, adopt([] {})));
    CHECK_OK(cukeep_depend(child, bottom));
    CHECK_OK(cukeep_depend(top, parent));
    CHECK_STATUS(cukeep_depend(top, bottom), CUKEEP_ERROR_INVALID_ARGUMENT);
}

CASE(edges_cross_runtimes) {
    const uint64_t child = noted('c', new_runtime()), middle = noted('m');
    hand_over(noted('p', new_runtime()), middle);
    hand_over(middle, child);
    CHECK_OK(cukeep_destroy(child));
    CHECK_EQ(notes(), "cmp");
}

CASE(a_parent_may_be_a_runtime) {
    const cukeep_runtime runtime = new_runtime();
    const uint64_t taken = noted('t'), spared = noted('s');
    CHECK_OK(cukeep_depend(taken, runtime.id));
    CHECK_OK(cukeep_depend(spared, runtime.id));
    CHECK_OK(cukeep_undepend(spared, runtime.id));
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
    CHECK_EQ(notes(), "t");
    CHECK_OK(cukeep_destroy(spared));
    CHECK_EQ(notes(), "ts");
}

// The contract does not say whether a runtime may be a child. If it may, the edge must mean something.
CASE(a_runtime_as_a_child_is_refused_or_keeps_its_parent) {
    const cukeep_runtime runtime = new_runtime();
    const uint64_t parent = noted('p');
    const cukeep_status status = cukeep_depend(runtime.id, parent);
    CHECK(status == CUKEEP_OK || status == CUKEEP_ERROR_INVALID_ARGUMENT || status == CUKEEP_ERROR_INVALID_ID);
    CHECK_OK(cukeep_destroy(parent));
    CHECK_EQ(notes(), status == CUKEEP_OK ? "" : "p");
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_RELEASE));
    CHECK_OK(cukeep_runtime_destroy(runtime));
    CHECK_EQ(notes(), "p");
}

namespace {

// What the contract says of a graph of handles in a few runtimes, in the slowest and plainest way.
struct Model {
    struct Object {
        size_t runtime;
        std::vector<uint64_t> ids;
        std::set<size_t> parents;
        bool taken = false, abandoned = false;
        int releases = 0;
    };
    std::vector<Object> objects;

    bool reaches(size_t from, size_t to) const {
        const auto &parents = objects[from].parents;
        return from == to || std::any_of(parents.begin(), parents.end(), [&](size_t up) { return reaches(up, to); });
    }

    bool is_kept(size_t index) const {
        for (size_t other = 0; other < objects.size(); ++other) {
            const Object &one = objects[other];
            if ((one.abandoned || (!one.taken && !one.ids.empty())) && reaches(other, index)) return true;
        }
        return false;
    }

    void shut_down(size_t runtime, bool abandon) {
        for (size_t child = 0; child < objects.size(); ++child) {
            for (size_t member = 0; member < objects.size(); ++member) {
                Object &one = objects[child];
                if (one.taken || one.releases) break;
                if (objects[member].runtime != runtime || !reaches(child, member)) continue;
                one.taken = true;
                one.abandoned = abandon;
            }
        }
    }

    void release(size_t index) {
        for (const Object &child : objects) CHECK(!child.parents.count(index));
        objects[index].parents.clear();
        ++objects[index].releases;
    }
};

} // namespace

CASE(random_graphs_follow_the_model) {
    for (unsigned seed = 0; seed < 300; ++seed) {
        std::mt19937 random(seed);
        const cukeep_runtime runtimes[] = {new_runtime(), new_runtime(), new_runtime()};
        // One mode for each seed: a RELEASE that meets an abandoned child has a case of its own.
        const uint32_t mode = seed % 2 ? CUKEEP_SHUTDOWN_RELEASE : CUKEEP_SHUTDOWN_ABANDON;
        Model model;
        for (size_t index = 0; index < 10; ++index) {
            const size_t runtime = random() % 3;
            const uint64_t id = adopt([&model, index] { model.release(index); }, runtimes[runtime]);
            model.objects.push_back({runtime, {id}, {}});
        }
        for (int step = 0; step < 60; ++step) {
            const size_t a = random() % 10, b = random() % 10, action = random() % 40;
            Model::Object &child = model.objects[a], &parent = model.objects[b];
            if (child.ids.empty() || parent.ids.empty()) continue;
            const uint64_t child_id = child.ids[random() % child.ids.size()], parent_id = parent.ids.back();
            if (action == 0) {
                model.shut_down(child.runtime, mode == CUKEEP_SHUTDOWN_ABANDON);
                CHECK_OK(cukeep_runtime_shutdown(runtimes[child.runtime], mode));
            } else if (action < 9) {
                child.ids.erase(std::find(child.ids.begin(), child.ids.end(), child_id));
                CHECK_OK((action % 2 ? cukeep_destroy : cukeep_destroy_later)(child_id));
                CHECK_OK(cukeep_flush());
            } else if (child.taken || parent.taken) {
                if (a != b) CHECK_STATUS(cukeep_depend(child_id, parent_id), CUKEEP_ERROR_RUNTIME_DOWN);
            } else if (action < 13) {
                child.ids.push_back(GET(cukeep_clone, child_id));
            } else if (action < 22) {
                const bool exists = child.parents.erase(b);
                CHECK_STATUS(cukeep_undepend(child_id, parent_id), exists ? CUKEEP_OK : CUKEEP_ERROR_INVALID_ARGUMENT);
            } else {
                const bool cycle = model.reaches(b, a);
                CHECK_STATUS(cukeep_depend(child_id, parent_id), cycle ? CUKEEP_ERROR_INVALID_ARGUMENT : CUKEEP_OK);
                if (!cycle) child.parents.insert(b);
            }
            for (size_t index = 0; index < 10; ++index) CHECK_EQ(model.objects[index].releases, !model.is_kept(index));
        }
    }
}
