// The process may map only a little more memory.
#include "stress.h"

#include <sys/resource.h>

namespace {

void cap_memory(rlim_t bytes) {
    rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_AS, &limit), 0);
    limit.rlim_cur = std::min(bytes, limit.rlim_max);
    CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

// Creates objects under a cap until one is refused, and destroys them all under the same cap.
void check_refused_at_the_cap(const std::function<cukeep_status(uint64_t *)> &create) {
    std::vector<uint64_t> ids;
    ids.reserve(MIB);
    uint64_t id;
    CHECK_OK(create(&id));
    CHECK_OK(cukeep_destroy(id));
    cap_memory(footprint().mapped + 16 * MIB);
    cukeep_status status;
    while ((status = create(&id)) == CUKEEP_OK && ids.size() < ids.capacity()) ids.push_back(id);
    const size_t refused_destroys = std::count_if(ids.begin(), ids.end(), cukeep_destroy);
    cap_memory(RLIM_INFINITY);
    CHECK_STATUS(status, CUKEEP_ERROR_OUT_OF_MEMORY);
    CHECK(!ids.empty());
    CHECK_EQ(refused_destroys, 0);
    CHECK_OK(cukeep_flush());
    CHECK_OK(create(&id));
}

} // namespace

CASE(a_buffer_is_refused, each("STACK", {"plain", "pool"}), each("SIZE", {"256", "4096", "1048576"})) {
    const size_t size = std::stoul(parameter("SIZE"));
    const cukeep_allocator allocator =
        GET(cukeep_allocator_create_from_description, CUKEEP_HOST, parameter("STACK").c_str());
    check_refused_at_the_cap([=](uint64_t *id) {
        cukeep_buffer buffer{};
        const cukeep_status status = cukeep_buffer_create(allocator, size, DEFAULT_STREAM, &buffer);
        return *id = buffer.id, status;
    });
}

CASE(the_table_cannot_grow) {
    check_refused_at_the_cap([](uint64_t *id) {
        cukeep_handle handle{};
        const cukeep_status status = cukeep_handle_adopt(PROCESS, nullptr, do_nothing, 0, &handle);
        return *id = handle.id, status;
    });
}
