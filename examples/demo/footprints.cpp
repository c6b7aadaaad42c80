// Gives each of the two pools the same allocations, whose sizes vary and grow from step to step as a model's batches do.
#include <cukeep.hpp>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <random>
#include <vector>

constexpr int steps = 50, layers = 12;

static void measure(const char *description) {
    const cukeep::allocator pool = cukeep::make<cukeep_allocator_create_from_description>(0, description);
    const cukeep::stream stream = cukeep::make<cukeep_stream_create>(0, 0, 0);
    std::minstd_rand random;
    std::size_t most_in_use = 0, most_reserved = 0;
    std::vector<cukeep::buffer> results;
    for (int step = 0; step < steps; ++step) {
        const std::size_t length = 256 + 10 * step + random() % 256;
        std::vector<cukeep::buffer> activations;
        for (int layer = 0; layer < layers; ++layer) {
            activations.push_back(cukeep::make<cukeep_buffer_create>(pool, length * (12 << 10), stream));
            activations.push_back(cukeep::make<cukeep_buffer_create>(pool, length * length * 48, stream));
            const cukeep_pool_usage usage = cukeep::get<cukeep_allocator_get_pool_usage>(pool);
            most_in_use = std::max(most_in_use, usage.in_use);
            most_reserved = std::max(most_reserved, usage.reserved);
        }
        results.push_back(cukeep::make<cukeep_buffer_create>(pool, length * (4 << 10), stream));
    }
    std::cout << "  " << std::left << std::setw(15) << description << " reserved at most " << (most_reserved >> 20)
              << " MiB for " << (most_in_use >> 20) << " MiB in use\n";
}

int main() try {
    std::cout << "The two pools, over " << steps << " steps of varying size:\n";
    measure("pool");
    measure("virtual | pool");
} catch (const cukeep::error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
