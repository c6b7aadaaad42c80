// The latest accesses to each byte of one allocation.
#pragma once

#include "clock.h"

#include <map>

namespace cusim {

class History {
  public:
    // Whether an access to [begin, end), ordered after `after`, conflicts with an earlier one.
    bool conflicts(uintptr_t begin, uintptr_t end, bool is_write, const Clock &after) const {
        for (auto at = spans_.upper_bound(begin); at != spans_.end() && at->second.begin < end; ++at) {
            if (!after.covers(at->second.write)) return true;
            if (is_write && !after.covers(at->second.reads)) return true;
        }
        return false;
    }

    void record(uintptr_t begin, uintptr_t end, bool is_write, Point point) {
        split(begin);
        split(end);
        if (is_write) {
            spans_.erase(spans_.upper_bound(begin), spans_.upper_bound(end));
            spans_.emplace(end, Span{begin, point, {}});
            return;
        }
        for (auto at = spans_.upper_bound(begin); begin < end; begin = at++->first) {
            if (at == spans_.end() || at->second.begin > begin) {
                uintptr_t gap_end = at == spans_.end() ? end : std::min(end, at->second.begin);
                at = spans_.emplace_hint(at, gap_end, Span{begin, {}, {}});
            }
            at->second.reads.add(point);
        }
    }

  private:
    struct Span {
        uintptr_t begin;
        Point write;
        Clock reads; // since that write
    };

    void split(uintptr_t address) {
        auto at = spans_.upper_bound(address);
        if (at == spans_.end() || at->second.begin >= address) return;
        spans_.emplace_hint(at, address, at->second);
        at->second.begin = address;
    }

    std::map<uintptr_t, Span> spans_; // disjoint, keyed by their end
};

} // namespace cusim
