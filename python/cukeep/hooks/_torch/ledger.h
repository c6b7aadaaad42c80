// What PyTorch reports about one device: statistics, history and segments. It calls neither allocator, and has no lock.
#ifndef CUKEEP_TORCH_LEDGER_H
#define CUKEEP_TORCH_LEDGER_H

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/cuda/CUDAStream.h>
#include <cukeep.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <optional>

namespace cukeep_torch {

using c10::CachingDeviceAllocator::DeviceStats;
using c10::CachingDeviceAllocator::SegmentInfo;
using c10::CachingDeviceAllocator::TraceEntry;
using Stack = std::shared_ptr<c10::GatheredContext>;

// PyTorch aligns to this, and counts sizes in multiples of it.
constexpr size_t ALIGNMENT = 512;
constexpr size_t round_up(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }
// Up to these sizes, PyTorch reports under "small_pool".
constexpr size_t SMALL_BLOCK = 1 << 20, SMALL_SEGMENT = 2 << 20;

struct Range {
    uintptr_t address;
    size_t size;

    uintptr_t end() const { return address + size; }
    bool operator<(const Range &other) const { return std::tie(address, size) < std::tie(other.address, other.size); }
};

// A live allocation of cukeep's.
struct Block {
    uintptr_t address;
    size_t requested;
    void *stream;
    Stack stack;
    cukeep_buffer buffer;
    c10::DeviceIndex device;
    // It lies in no chunk, as under `plain`, and so counts as a segment too.
    bool is_segment;
    // The other streams that record_stream has named.
    std::vector<c10::cuda::CUDAStream> users;

    Range range() const { return {address, round_up(requested)}; }
};

// Who made a call, as far as the history asks.
struct Caller {
    Stack stack;
    std::string compile_context, metadata;
};

class Ledger {
public:
    DeviceStats stats;
    std::deque<TraceEntry> history;

    // A capacity of 0 stops recording.
    void set_history(size_t capacity, const std::vector<std::string> &skipped) {
        capacity_ = capacity;
        skipped_ = 0;
        for (const auto &name : skipped) skipped_ |= 1u << c10::CachingDeviceAllocator::parseTraceEntryAction(name);
    }

    // For PyTorch's own allocator, which reports each step.
    void note(const TraceEntry &entry) {
        count(entry.action_, entry.size_);
        if (is_recorded(entry.action_)) append(entry);
    }

    void note(TraceEntry::Action action, c10::DeviceIndex device, Range range, void *stream,
              const std::optional<Caller> &caller) {
        count(action, range.size);
        if (!is_recorded(action)) return;
        const Caller who = caller.value_or(Caller{});
        append({action, device, range.address, range.size, stream, {0, 0}, c10::getApproximateTime(), who.stack,
                who.compile_context, who.metadata});
    }

    size_t allocated() const { return stats.allocated_bytes[0].current; }
    size_t reserved() const { return stats.reserved_bytes[0].current; }
    const std::vector<Range> &chunks() const { return chunks_; }

    // Null if there is none.
    const Range *chunk_at(uintptr_t address) const {
        const auto next = std::upper_bound(chunks_.begin(), chunks_.end(), Range{address, SIZE_MAX});
        return next != chunks_.begin() && address < next[-1].end() ? &next[-1] : nullptr;
    }

    bool is_in_chunks(Range range) const {
        const Range *first = chunk_at(range.address);
        return first && (range.end() <= first->end() || chunk_at(range.end() - 1));
    }

    // Notes how the pool's chunks, by address, differ from those before.
    void set_chunks(std::vector<Range> chunks, c10::DeviceIndex device, void *stream,
                    const std::optional<Caller> &caller) {
        const auto note_missing = [&](TraceEntry::Action action, const auto &all, const auto &others) {
            std::vector<Range> missing;
            std::set_difference(all.begin(), all.end(), others.begin(), others.end(), std::back_inserter(missing));
            for (const Range &chunk : missing) note(action, device, chunk, stream, caller);
        };
        note_missing(TraceEntry::SEGMENT_FREE, chunks_, chunks);
        note_missing(TraceEntry::SEGMENT_ALLOC, chunks, chunks_);
        chunks_ = std::move(chunks);
    }

    // Each chunk is a segment, but those that a block spans are one.
    void add_segments(c10::DeviceIndex device, std::vector<Block> blocks, std::vector<SegmentInfo> &segments) const {
        std::sort(blocks.begin(), blocks.end(), [](auto &a, auto &b) { return a.address < b.address; });
        std::vector<Range> ranges = chunks_;
        for (const Block &block : blocks) {
            if (!is_in_chunks(block.range())) ranges.push_back(block.range());
        }
        std::sort(ranges.begin(), ranges.end());

        auto block = blocks.begin();
        for (auto range = ranges.begin(); range != ranges.end();) {
            SegmentInfo &segment = segments.emplace_back();
            uintptr_t reached = segment.address = range->address, end = reached;
            const auto add_free = [&](uintptr_t to) {
                if (reached < to) segment.blocks.push_back({to - reached, 0, 0, false, false, nullptr});
            };
            do {
                end = std::max(end, range->end());
                for (; block != blocks.end() && block->address < end; reached = block++->range().end()) {
                    add_free(block->address);
                    segment.blocks.push_back({block->range().size, block->requested, 0, true, true, block->stack});
                    segment.requested_size += block->requested;
                    segment.active_size = segment.allocated_size += block->range().size;
                    segment.stream = block->stream;
                }
            } while (++range != ranges.end() && range->address < reached);
            add_free(end);
            segment.device = device;
            segment.total_size = std::max(end, reached) - segment.address;
            segment.is_large = segment.total_size > SMALL_SEGMENT;
        }
    }

    void reset(void (c10::CachingAllocator::Stat::*part)()) {
        for (auto *figure : {&stats.allocation, &stats.allocated_bytes, &stats.requested_bytes, &stats.active,
                             &stats.active_bytes, &stats.segment, &stats.reserved_bytes}) {
            for (auto &stat : *figure) (stat.*part)();
        }
    }

private:
    static void change(c10::CachingAllocator::StatArray &figure, bool is_small, bool grows, size_t amount) {
        using c10::CachingAllocator::StatType;
        for (StatType type : {StatType::AGGREGATE, is_small ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
            grows ? figure[size_t(type)].increase(amount) : figure[size_t(type)].decrease(amount);
        }
    }

    void count(TraceEntry::Action action, size_t size) {
        using T = TraceEntry;
        const bool grows = action == T::ALLOC || action == T::SEGMENT_ALLOC || action == T::SEGMENT_MAP;
        if (action == T::ALLOC || action == T::FREE_REQUESTED) {
            change(stats.allocation, size <= SMALL_BLOCK, grows, 1);
            change(stats.allocated_bytes, size <= SMALL_BLOCK, grows, round_up(size));
            change(stats.requested_bytes, size <= SMALL_BLOCK, grows, size);
        }
        if (action == T::ALLOC || action == T::FREE_COMPLETED) {
            change(stats.active, size <= SMALL_BLOCK, grows, 1);
            change(stats.active_bytes, size <= SMALL_BLOCK, grows, round_up(size));
        } else if (action == T::SEGMENT_ALLOC || action == T::SEGMENT_FREE) {
            change(stats.segment, size <= SMALL_SEGMENT, grows, 1);
            change(stats.reserved_bytes, size <= SMALL_SEGMENT, grows, size);
            ++(grows ? stats.num_device_alloc : stats.num_device_free);
        } else if (action == T::SEGMENT_MAP || action == T::SEGMENT_UNMAP) {
            change(stats.reserved_bytes, false, grows, size);
            ++(grows ? stats.num_device_alloc : stats.num_device_free);
        }
    }

    bool is_recorded(TraceEntry::Action action) const { return capacity_ > 0 && !(skipped_ >> action & 1); }

    void append(TraceEntry entry) {
        while (history.size() >= capacity_) history.pop_front();
        history.push_back(std::move(entry));
    }

    std::vector<Range> chunks_;
    size_t capacity_ = 0;
    unsigned skipped_ = 0;
};

} // namespace cukeep_torch

#endif
