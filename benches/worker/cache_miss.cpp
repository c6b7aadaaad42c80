// The cost of one cache miss: a walk through memory in which each load gives the address of the next.
#include "worker.h"

void run_cache_miss(const Options &options) {
    struct alignas(64) Line {
        Line *next;
    };
    std::vector<Line> lines(options.number("bytes") / sizeof(Line));
    for (Line &line : lines) line.next = &line;
    // Sattolo's shuffle leaves a single cycle.
    std::mt19937_64 random;
    for (size_t i = lines.size() - 1; i > 0; --i) std::swap(lines[i].next, lines[random() % i].next);

    Line *volatile position = lines.data();
    serve(1, [&](size_t) {
        return [&](size_t count) {
            Line *line = position;
            while (count--) line = line->next;
            position = line;
        };
    });
}
