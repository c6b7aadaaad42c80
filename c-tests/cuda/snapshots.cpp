// Labels, snapshots and the words about them, from C. python/tests checks the JSON with a real parser.
#include "support.h"

#include <memory>
#include <sstream>

namespace {

template <class Id> std::string words(cukeep_status (*describe)(Id, char *, size_t, size_t *), Id id) {
    std::string text(1 << 16, '?');
    text.resize(GET(describe, id, text.data(), text.size()));
    return text;
}

std::string why(uint64_t id) { return words(cukeep_why_alive, id); }
std::string left(cukeep_handle since = {}) { return words(cukeep_describe_leaks, since); }

std::string snapshot() {
    const cukeep_handle handle = GET(cukeep_snapshot_create);
    const std::string text = static_cast<const char *>(native(handle));
    destroy(handle);
    return text;
}

std::string hex(uint64_t id) {
    std::ostringstream text;
    text << "0x" << std::hex << id;
    return text.str();
}

// The object's line, or "".
std::string entry(uint64_t id, const std::string &text = snapshot()) {
    const size_t start = text.find("{\"id\":\"" + hex(id) + '"');
    return start == text.npos ? "" : text.substr(start, text.find('\n', start) - start);
}

uint64_t labelled(uint64_t id, const char *label) {
    CHECK_OK(cukeep_set_label(id, label));
    return id;
}

} // namespace

CASE(a_label_is_the_objects_and_goes_with_it) {
    const uint64_t first = labelled(noted('a'), "größe"), clone = GET(cukeep_clone, first);
    CHECK_OK(cukeep_destroy(first));
    CHECK_EQ(words(cukeep_get_label, clone), "größe");
    CHECK_EQ(GET(cukeep_get_first_id, clone), first);
    char cut[4];
    CHECK_EQ(GET(cukeep_get_label, clone, cut, sizeof cut), 7);
    CHECK_EQ(std::string(cut), "gr");
    CHECK_OK(cukeep_destroy(clone));
    CHECK_EQ(notes(), "a");
    for (int reuse = 0; reuse < 2; ++reuse) CHECK_EQ(words(cukeep_get_label, noted('b')), "");
}

CASE(bad_input_is_refused_and_keeps_the_label) {
    const uint64_t id = labelled(noted('a'), std::string(4096, 'x').c_str()), stale = noted('b');
    CHECK_OK(cukeep_destroy(stale));
    for (const auto set : {cukeep_set_label, cukeep_set_origin}) {
        CHECK_STATUS(set(id, std::string(4097, 'y').c_str()), CUKEEP_ERROR_INVALID_ARGUMENT);
        CHECK_CONTAINS(cukeep_last_error(), "the limit is 4096");
        CHECK_STATUS(set(id, "\xff"), CUKEEP_ERROR_INVALID_ARGUMENT);
        CHECK_STATUS(set(stale, "x"), CUKEEP_ERROR_STALE);
        CHECK_STATUS(set(0, "x"), CUKEEP_ERROR_INVALID_ID);
    }
    CHECK_EQ(words(cukeep_get_label, id), std::string(4096, 'x'));
    CHECK_EQ(words(cukeep_get_label, labelled(id, nullptr)), "");
    CHECK_REFUSED(CUKEEP_ERROR_STALE, cukeep_get_first_id, stale);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ID, cukeep_why_alive, 12345, nullptr, 0);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_why_alive, id, nullptr, 1);
    CHECK_REFUSED(CUKEEP_ERROR_INVALID_ARGUMENT, cukeep_describe_leaks, cukeep_handle{id}, nullptr, 0);
    CHECK_STATUS(cukeep_snapshot_create(nullptr), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(cukeep_set_diagnostics(8), CUKEEP_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(cukeep_get_diagnostics(), 0);
}

CASE(the_chain_leads_from_a_destroyed_pool_to_the_pointer_that_holds_it, simulated_driver()) {
    const cukeep_allocator plain = device_memory(), pool = pool_over(plain, MIB, 0);
    labelled(pool.id, "scratch");
    void *const memory = GET(cukeep_malloc, pool, 3 * KIB, DEFAULT_STREAM);
    destroy(pool);
    const std::string chain = why(plain.id);
    CHECK_CONTAINS(chain, "plain allocator on device 0 (" + hex(plain.id) + ") is held by\n" +
                              "  pool allocator \"scratch\" on device 0 (" + hex(pool.id) +
                              ", 1.0 MiB reserved), which is held by\n  pointer on device 0 (");
    CHECK_CONTAINS(chain, ", 3.0 KiB), which has not been freed\n");
    CHECK_OK(cukeep_free(memory, DEFAULT_STREAM));
    CHECK_CONTAINS(why(pool.id), "is not alive");
    check_clean();
}

CASE(a_chain_is_the_shortest_and_a_long_one_is_cut) {
    const uint64_t root = noted('r');
    uint64_t end = root;
    for (int link = 0; link < 100000; ++link) {
        const uint64_t child = GET(cukeep_handle_adopt, PROCESS, nullptr, nullptr, 0).id;
        hand_over(std::exchange(end, child), child);
    }
    const std::string chain = why(root);
    CHECK_CONTAINS(chain, "  99985 more of the chain, and then\n");
    CHECK_CONTAINS(chain, hex(end) + "), which still has 1 id\n");
    CHECK_EQ(std::count(chain.begin(), chain.end(), '\n'), 17);

    const uint64_t parent = noted('p'), far = noted('f'), near = labelled(noted('n'), "near");
    CHECK_OK(cukeep_depend(far, parent));
    hand_over(far, end);
    hand_over(parent, near);
    CHECK_CONTAINS(why(parent), "is held by 2 dependants, among them\n  adopted handle \"near\"");
}

CASE(a_queued_object_says_what_it_waits_for, simulated_driver()) {
    const cukeep_stream stream = new_stream();
    const cukeep_buffer buffer = plain_buffer(stream);
    Stall &stall = stall_native(native(stream));
    destroy(buffer, stream);
    CHECK(eventually([&] { return entry(buffer.id).find(R"("queued","waits_for":"stream")") != std::string::npos; }));
    CHECK(eventually([&] { return why(stream.id).find("until a stream has done its work") != std::string::npos; }));
    CHECK_EQ(left(), "");
    stall.resume.open();
    check_clean();

    const cukeep_hold hold = GET(cukeep_hold_create);
    const uint64_t held = noted('a');
    CHECK_OK(cukeep_destroy(held));
    CHECK_CONTAINS(why(held), "is queued until every hold is destroyed");
    CHECK_EQ(left(), "1 object left behind\n  1 x hold\n");
    destroy(hold);
    CHECK(eventually([] { return notes() == "a"; }));
}

CASE(an_abandoned_object_stays_listed_and_holds_its_parents) {
    const cukeep_runtime runtime = new_runtime();
    const uint64_t parent = noted('p'), child = labelled(noted('c', runtime), "plan");
    hand_over(parent, child);
    CHECK_OK(cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON));
    CHECK_EQ(GET(cukeep_get_first_id, child), child);
    CHECK_OK(cukeep_destroy(child));
    CHECK_CONTAINS(entry(child), R"("label":"plan","state":"abandoned")");
    CHECK_CONTAINS(why(parent), "which was abandoned when its runtime went down");
    CHECK_CONTAINS(left(), "  1 x adopted handle \"plan\", abandoned\n");
}

CASE(what_cukeep_keeps_is_listed_and_is_no_leak, simulated_driver()) {
    const cukeep_allocator standard = GET(cukeep_device_get_allocator, 0);
    const uint64_t first = GET(cukeep_get_first_id, standard.id);
    CHECK_CONTAINS(entry(first), R"("ids":1,"kept":true)");
    destroy(buffer_from(standard, DEFAULT_STREAM), GET(cukeep_handle_lease, 0, "cublas"),
            GET(cukeep_stream_lease, 0, 0, 0));
    CHECK_CONTAINS(entry(first), R"("bytes":2097152,"native":null,"ids":0,"kept":true)");
    CHECK_CONTAINS(why(first), "is its device's default allocator");
    CHECK_CONTAINS(snapshot(), R"("kind":"handle","type":"cublas")");
    CHECK_CONTAINS(snapshot(), R"("kind":"stream","type":"leased")");
    CHECK_EQ(snapshot().find("chunk"), std::string::npos);
    CHECK_EQ(left(), "");

    const cukeep_buffer lost = plain_buffer(DEFAULT_STREAM);
    CHECK_OK(cukeep_runtime_shutdown(GET(cukeep_device_runtime, 0), CUKEEP_SHUTDOWN_ABANDON));
    destroy(lost);
    CHECK_EQ(left(), "2 objects left behind\n  1 x buffer on device 0, 1.0 KiB, abandoned\n"
                     "  1 x plain allocator on device 0, abandoned\n");
}

CASE(a_pointer_holds_the_stream_that_it_was_freed_on, simulated_driver()) {
    const cukeep_stream other = new_stream();
    void *const memory = GET(cukeep_malloc, device_memory(), KIB, new_stream());
    const cukeep_hold hold = GET(cukeep_hold_create);
    CHECK_OK(cukeep_free(memory, other));
    destroy(other);
    CHECK_CONTAINS(why(other.id), "is held by\n  pointer on device 0");
    destroy(hold);
}

CASE(leaks_are_grouped_and_counted_since_a_snapshot) {
    const cukeep_allocator pool = pool_over(host_memory(), 0, 0);
    void *const reused = GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM);
    const cukeep_handle before = GET(cukeep_snapshot_create);
    CHECK_EQ(left(before), "");
    // The new pointer has the old one's address and slot.
    CHECK_OK(cukeep_free(reused, DEFAULT_STREAM));
    CHECK_EQ(GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM), reused);
    for (int count = 0; count < 1000; ++count) labelled(GET(cukeep_buffer_create, pool, KIB, DEFAULT_STREAM).id, "a\n\"b");
    CHECK_EQ(left(before), "1001 objects left behind\n"
                           "  1000 x buffer \"a\\n\\\"b\" on the host, 1000.0 KiB\n"
                           "  1 x pointer on the host, 1.0 KiB\n");
    CHECK_CONTAINS(left(), "  1 x plain allocator on the host, destroyed but held by pool allocator on the host\n");
    for (int group = 0; group < 60; ++group) labelled(noted('x'), std::to_string(group).c_str());
    CHECK_CONTAINS(left(before), "  and 12 objects in 12 smaller groups\n");
}

CASE(origins_are_kept_only_when_asked_for) {
    const uint64_t unknown = noted('a');
    CHECK_OK(cukeep_set_diagnostics(CUKEEP_DIAGNOSTICS_ORIGINS));
    const uint64_t known = noted('b'), told = noted('c');
    GET(cukeep_malloc, pool_over(host_memory(), 0, 0), KIB, DEFAULT_STREAM);
    CHECK_OK(cukeep_set_origin(told, "train.jl:7\nmain.jl:1"));
    CHECK_CONTAINS(entry(unknown), R"("origin":[])");
    CHECK_CONTAINS(entry(told), R"("origin":["train.jl:7","main.jl:1"])");
    const std::string origin = entry(known).substr(entry(known).find("origin"));
    CHECK_CONTAINS(origin.substr(0, origin.find("+0x")), "test-programs");
    CHECK_CONTAINS(left(), "1 x pointer on the host, 1.0 KiB\n      created at ");
}

// Under a sanitizer this also shows that no body is read while it is being released.
CASE(a_snapshot_is_whole_and_delays_no_release_while_threads_work, repeat(3)) {
    const cukeep_allocator memory = host_memory();
    std::atomic<bool> is_done{false};
    on_threads(3, [&](int number) {
        for (int round = 0; number == 0 && round < 300; ++round) {
            const std::string text = snapshot();
            for (size_t at = 0; (at = text.find("\"parents\":[", at)) != text.npos;) {
                const size_t end = text.find(']', at);
                while ((at = text.find("0x", at + 1)) < end) CHECK(entry(std::stoull(&text[at], 0, 16), text) != "");
                at = end;
            }
        }
        if (number == 0) is_done = true;
        while (!is_done) {
            const cukeep_allocator pool = GET(cukeep_allocator_create_pool, memory, 0, 4 * KIB);
            void *const pointer = GET(cukeep_malloc, pool, KIB, DEFAULT_STREAM);
            const auto released = std::make_shared<std::atomic<bool>>();
            const uint64_t handle = labelled(adopt([released] { *released = true; }), "busy");
            hand_over(pool.id, handle);
            CHECK_OK(cukeep_free(pointer, DEFAULT_STREAM));
            CHECK_OK(cukeep_destroy(handle));
            CHECK(*released);
        }
    });
    destroy(memory);
    CHECK_OK(cukeep_flush());
    CHECK_EQ(counters().live, 0);
}

CASE(a_destructor_can_take_a_snapshot) {
    const uint64_t parent = noted('p'), child = adopt([&] { CHECK_CONTAINS(why(parent), "in use by a call or a release"); });
    hand_over(parent, child);
    CHECK_OK(cukeep_destroy(child));
    CHECK_EQ(notes(), "p");
}
