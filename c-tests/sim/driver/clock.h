// Vector clocks: what is ordered before what, whatever the timing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace cusim {

// A chain of operations, each ordered after the one before, numbered from 1. Timelines are never freed.
struct Timeline {
    uint64_t id = 0;
    uint64_t issued = 0;
    uint64_t completed = 0;
    // How far the host has seen it complete. All threads share this knowledge, since the driver cannot see the locks
    // through which they pass it on.
    uint64_t observed = 0;
    bool vacant = false; // its stream was destroyed
};

// An operation. The default stands for none, which is before everything.
struct Point {
    Timeline *timeline = nullptr;
    uint64_t number = 0;

    bool completed() const { return !timeline || number <= timeline->completed; }
    bool observed() const { return !timeline || number <= timeline->observed; }
};

// A set of operations, closed under "ordered before", as the latest of each timeline. What the host has observed is
// before all that it submits from then on, so it belongs to every clock and need not be stored.
class Clock {
  public:
    const std::vector<Point> &points() const { return points_; }

    bool covers(Point point) const {
        if (point.observed()) return true;
        auto found = std::lower_bound(points_.begin(), points_.end(), point, by_timeline);
        return found != points_.end() && found->timeline == point.timeline && found->number >= point.number;
    }

    bool covers(const Clock &other) const {
        return std::all_of(other.points_.begin(), other.points_.end(), [&](Point point) { return covers(point); });
    }

    bool completed() const {
        return std::all_of(points_.begin(), points_.end(), [](Point point) { return point.completed(); });
    }

    void add(Point point) {
        if (point.observed()) return;
        if (points_.size() >= prune_at_) prune();
        auto found = std::lower_bound(points_.begin(), points_.end(), point, by_timeline);
        if (found == points_.end() || found->timeline != point.timeline) points_.insert(found, point);
        else found->number = std::max(found->number, point.number);
    }

    void add(const Clock &other) {
        for (Point point : other.points_) add(point);
    }

    // The host has seen all of this complete.
    void observe() const {
        for (Point point : points_) point.timeline->observed = std::max(point.timeline->observed, point.number);
    }

  private:
    static bool by_timeline(Point a, Point b) { return a.timeline->id < b.timeline->id; }

    void prune() {
        auto observed = [](Point point) { return point.observed(); };
        points_.erase(std::remove_if(points_.begin(), points_.end(), observed), points_.end());
        prune_at_ = 2 * points_.size() + 16;
    }

    std::vector<Point> points_;
    size_t prune_at_ = 16;
};

} // namespace cusim
