// The part of the allocator that reports: statistics, history, snapshots and the profiler.
#ifndef CUKEEP_TORCH_REPORTING_H
#define CUKEEP_TORCH_REPORTING_H

#include "devices.h"
#include "forwarding.h"

#include <c10/core/impl/GPUTrace.h>

namespace cukeep_torch {

using caching::RecordContext;

inline thread_local std::vector<std::string> compile_contexts;
inline thread_local std::string metadata;

// A device's figures, as they are under the lock.
struct Totals {
    explicit Totals(const Block &block)
        : allocated(devices[block.device].ledger.allocated()), reserved(devices[block.device].ledger.reserved()) {}

    // Tells the profiler and PyTorch's stream sanitizer of an allocation (1) or a free (-1).
    void report(const Block &block, int sign) const {
        c10::reportMemoryUsageToProfiler(reinterpret_cast<void *>(block.address), sign * int64_t(block.range().size),
                                         allocated, reserved, {c10::kCUDA, block.device});
        if (const auto *sanitizer = c10::impl::GPUTrace::get_trace(); sanitizer && sign > 0) {
            (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, block.address);
        } else if (sanitizer) {
            (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, block.address);
        }
    }

    size_t allocated, reserved;
};

class Reporting : public Forwarding {
public:
    void init(int device_count) override {
        const bool is_first = !native.initialized();
        native.init(device_count);
        // PyTorch's other backend, cudaMallocAsync, reports nothing.
        if (!is_first || native.name() != "native") return;
        native.attachAllocatorTraceTracker([](const TraceEntry &entry) {
            const std::lock_guard guard(lock);
            if (entry.action_ != TraceEntry::OOM) devices[entry.device_].ledger.note(entry);
        });
    }

    DeviceStats getDeviceStats(DeviceIndex device) override {
        const DeviceStats of_native = native.getDeviceStats(device);
        refresh_if_changed(device);
        const std::lock_guard guard(lock);
        DeviceStats stats = devices[device].ledger.stats;
        stats.inactive_split = of_native.inactive_split;
        stats.inactive_split_bytes = of_native.inactive_split_bytes;
        stats.max_split_size = of_native.max_split_size;
        return stats;
    }

    void resetPeakStats(DeviceIndex device) override {
        native.resetPeakStats(device);
        refresh_if_changed(device);
        const std::lock_guard guard(lock);
        devices[device].ledger.reset(&c10::CachingAllocator::Stat::reset_peak);
    }

    void resetAccumulatedStats(DeviceIndex device) override {
        native.resetAccumulatedStats(device);
        const std::lock_guard guard(lock);
        devices[device].ledger.reset(&c10::CachingAllocator::Stat::reset_accumulated);
        DeviceStats &stats = devices[device].ledger.stats;
        stats.num_alloc_retries = stats.num_ooms = stats.num_device_alloc = stats.num_device_free = 0;
    }

    void recordHistory(bool is_on, caching::CreateContextFn get_stack, size_t capacity, RecordContext when, bool clear,
                       const std::vector<std::string> &skipped) override {
        // Its entries reach the ledger, but it alone keeps the annotations.
        native.recordHistory(is_on, get_stack, capacity, when, clear, skipped);
        get_stack_ = get_stack;
        stacks_for_ = when;
        has_history_ = is_on;
        const std::lock_guard guard(lock);
        for (Device &device : devices) {
            device.ledger.set_history(is_on ? std::max<size_t>(capacity, 1) : 0, skipped);
            if (clear || !is_on) device.ledger.history.clear();
        }
    }

    // Asking PyTorch's allocator for it could throw, which a deleter must not.
    void setUserMetadata(const std::string &text) override {
        native.setUserMetadata(text);
        metadata = text;
    }

    void pushCompileContext(std::string &context) override {
        native.pushCompileContext(context);
        compile_contexts.push_back(context);
    }

    void popCompileContext() override {
        native.popCompileContext();
        if (!compile_contexts.empty()) compile_contexts.pop_back();
    }

    caching::SnapshotInfo snapshot(PoolId pool, bool with_history) override {
        std::vector<SegmentInfo> segments;
        std::vector<std::vector<TraceEntry>> histories;
        for (DeviceIndex index = 0; index < c10::cuda::device_count(); ++index) {
            if (allocator_of(index).id) refresh(index);
            const std::lock_guard guard(lock);
            const Ledger &ledger = devices[index].ledger;
            if (with_history) histories.emplace_back(ledger.history.begin(), ledger.history.end());
            if (pool == PoolId{0, 0}) ledger.add_segments(index, blocks_of(index), segments);
        }
        const auto to_nanoseconds = with_history ? clock_.makeConverter() : nullptr;
        for (auto &history : histories) {
            for (TraceEntry &entry : history) entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
        }
        caching::SnapshotInfo snapshot = native.snapshot(pool, with_history);
        snapshot.segments.insert(snapshot.segments.end(), segments.begin(), segments.end());
        snapshot.device_traces = std::move(histories);
        return snapshot;
    }

protected:
    // Empty without a history. Gathering a stack takes the GIL.
    std::optional<Caller> caller_for(RecordContext step) {
        if (!has_history_) return std::nullopt;
        const caching::CreateContextFn get_stack = get_stack_;
        return Caller{get_stack && stacks_for_ >= step ? get_stack() : nullptr,
                      compile_contexts.empty() ? "N/A" : compile_contexts.back(), metadata};
    }

private:
    std::atomic<bool> has_history_{false};
    std::atomic<caching::CreateContextFn> get_stack_{nullptr};
    std::atomic<RecordContext> stacks_for_{RecordContext::NEVER};
    c10::ApproximateClockToUnixTimeConverter clock_;
};

} // namespace cukeep_torch

#endif
