// A loop that only drops its objects, as a garbage collector does, under two release policies.
#include <cukeep.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

constexpr int rounds = 200;
static std::atomic<int> alive{0};

static void destroy_slowly(void *) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    --alive;
}

static int run(const char *policy, std::uint32_t flags) {
    using clock = std::chrono::steady_clock;
    const clock::time_point start = clock::now();
    int most = 0;
    for (int round = 0; round < rounds; ++round) {
        most = std::max(most, ++alive);
        cukeep::handle object = cukeep::make<cukeep_handle_adopt>(cukeep_runtime{0}, &alive, destroy_slowly, flags);
        cukeep::check(cukeep_drop(object.release().id));
    }
    const auto time = std::chrono::duration_cast<std::chrono::milliseconds>(clock::now() - start);
    std::cout << "  " << policy << " at most " << most << " alive at once, and the loop took " << time.count()
              << " ms\n";
    cukeep::check(cukeep_flush());
    return most;
}

int main() try {
    std::cout << "A loop drops " << rounds << " objects, each with a destructor that takes a millisecond:\n";
    const int most = run("inline:    ", CUKEEP_RELEASE_INLINE);
    run("background:", 0);
    return most == 1 && alive == 0 ? 0 : 1;
} catch (const cukeep::error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
