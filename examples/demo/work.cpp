// Fills and copies buffers on a stream, on the first GPU if there is one, and checks every byte.
#include <cukeep.hpp>

#include <algorithm>
#include <iostream>
#include <vector>

constexpr std::size_t stripes = 64;
constexpr std::size_t stripe_size = 1 << 18;
constexpr std::size_t total_size = stripes * stripe_size;

static std::uint8_t value_of(std::size_t stripe) { return static_cast<std::uint8_t>(stripe + 1); }

// Fills each stripe in a scratch buffer, which is destroyed while the fill and the copy may still be pending.
static std::vector<std::uint8_t> paint(std::int32_t device) {
    auto stream = cukeep::make<cukeep_stream_create>(device, 0, 0);
    auto pool = cukeep::make<cukeep_allocator_create_pool>(cukeep::make<cukeep_allocator_create>(device), 0, 0);
    auto canvas = cukeep::make<cukeep_buffer_create>(pool, total_size, stream);
    auto *target = static_cast<std::uint8_t *>(cukeep::get<cukeep_buffer_data>(canvas));
    for (std::size_t stripe = 0; stripe < stripes; ++stripe) {
        auto scratch = cukeep::make<cukeep_buffer_create>(pool, stripe_size, stream);
        void *data = cukeep::get<cukeep_buffer_data>(scratch);
        cukeep::check(cukeep_stream_fill(stream, data, value_of(stripe), stripe_size));
        cukeep::check(cukeep_stream_copy(stream, target + stripe * stripe_size, data, stripe_size));
    }
    pool.reset(); // before its last buffer

    std::vector<std::uint8_t> result(total_size);
    cukeep::check(cukeep_stream_copy(stream, result.data(), target, total_size));
    cukeep::check(cukeep_stream_synchronize(stream));
    return result;
}

int main() try {
    const bool has_gpu = cukeep::get<cukeep_device_count>() > 0;
    std::cout << (has_gpu ? "Working on CUDA device 0.\n" : "No GPU was found, so this works on the host.\n");

    const std::vector<std::uint8_t> result = paint(has_gpu ? 0 : CUKEEP_HOST);
    std::size_t right = 0;
    for (std::size_t stripe = 0; stripe < stripes; ++stripe) {
        const std::uint8_t *begin = result.data() + stripe * stripe_size;
        right += static_cast<std::size_t>(std::count(begin, begin + stripe_size, value_of(stripe)));
    }
    std::cout << "Filled and copied " << stripes << " buffers from a pool on one stream, destroying each without "
              << "waiting: " << right << " of " << total_size << " bytes are right.\n";

    cukeep::check(cukeep_flush());
    const cukeep_counters counters = cukeep::get<cukeep_get_counters>();
    std::cout << "Objects released: " << counters.released << ". Still live: " << counters.live << ".\n";
    return right == total_size && counters.live == 0 ? 0 : 1;
} catch (const cukeep::error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
