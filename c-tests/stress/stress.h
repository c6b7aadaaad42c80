// Cases that scripts/deep/stress runs at full size, and scripts/test at a hundredth of it.
#ifndef CUKEEP_TESTS_STRESS_H
#define CUKEEP_TESTS_STRESS_H

#include "objects.h"

#include <fstream>

inline int scaled(int full) { return parameter("STRESS") == "full" ? full : full / 100; }

struct Footprint {
    size_t mapped, resident;
};

// In bytes.
inline Footprint footprint() {
    Footprint pages{};
    CHECK(std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident);
    return {pages.mapped * getpagesize(), pages.resident * getpagesize()};
}

#endif
