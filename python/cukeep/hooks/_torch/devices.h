// The allocator's state: a source and a ledger for each device, and the live blocks, all under one lock.
//
// Neither allocator is called under the lock: cukeep may run Python, and PyTorch's reports to the ledger under its own.
#ifndef CUKEEP_TORCH_DEVICES_H
#define CUKEEP_TORCH_DEVICES_H

#include "forwarding.h"
#include "ledger.h"
#include "source.h"

#include <mutex>
#include <optional>

namespace cukeep_torch {

struct Device {
    std::shared_ptr<Source> source;
    Ledger ledger;
    // The private pools that are taking allocations, each with its test of a stream.
    std::vector<std::pair<PoolId, std::function<bool(cudaStream_t)>>> open_pools;
    // From set_per_process_memory_fraction.
    size_t allowed = SIZE_MAX;
};

// These are never destroyed, since frees come until the process ends.
inline std::mutex &lock = *new std::mutex;
inline auto &devices = *new std::array<Device, C10_COMPILE_TIME_MAX_GPUS>;
inline auto &blocks = *new ska::flat_hash_map<void *, Block>;

inline size_t total_size(const std::vector<Range> &ranges) {
    size_t total = 0;
    for (const Range &range : ranges) total += range.size;
    return total;
}

// Under the lock.
inline void note(TraceEntry::Action action, const Block &block, const std::optional<Caller> &caller) {
    const bool is_segment = action == TraceEntry::SEGMENT_ALLOC || action == TraceEntry::SEGMENT_FREE;
    const Range range = is_segment ? block.range() : Range{block.address, block.requested};
    devices[block.device].ledger.note(action, block.device, range, block.stream, caller);
}

inline std::shared_ptr<Source> known_source(DeviceIndex device) {
    const std::lock_guard guard(lock);
    return devices.at(device).source;
}

// The program may replace the default allocator at any time.
inline std::shared_ptr<Source> current_source(DeviceIndex index) {
    cukeep::allocator allocator = cukeep::make<cukeep_device_get_allocator>(index);
    const uint64_t first_id = cukeep::get<cukeep_get_first_id>(allocator.id());
    if (auto known = known_source(index); known && known->first_id == first_id) return known;
    const auto source = std::make_shared<Source>(std::move(allocator), first_id);
    std::vector<Range> chunks = source->chunks();
    std::shared_ptr<Source> replaced;
    const std::lock_guard guard(lock);
    Device &device = devices[index];
    if (device.source && device.source->first_id == first_id) return device.source;
    replaced = std::exchange(device.source, source);
    device.ledger.set_chunks(std::move(chunks), index, nullptr, {});
    for (auto &[pointer, block] : blocks) {
        if (block.device != index || block.is_segment == !device.ledger.is_in_chunks(block.range())) continue;
        block.is_segment = !block.is_segment;
        note(block.is_segment ? TraceEntry::SEGMENT_ALLOC : TraceEntry::SEGMENT_FREE, block, {});
    }
    return source;
}

inline cukeep_stream id_of(Source &source, DeviceIndex device, cudaStream_t stream) {
    std::unique_lock guard(lock);
    if (const auto found = source.streams.find(stream); found != source.streams.end()) return found->second;
    guard.unlock();
    cukeep::stream borrowed = cukeep::make<cukeep_stream_borrow>(device, stream, 0);
    cukeep_set_label(borrowed.id(), "PyTorch's");
    const std::lock_guard again(lock);
    cukeep::stream &kept = source.streams[stream];
    if (!kept) kept = std::move(borrowed);
    return kept;
}

inline void update_chunks(DeviceIndex index, const Source &source) {
    std::vector<Range> chunks = source.chunks();
    const std::lock_guard guard(lock);
    if (devices[index].source.get() == &source) devices[index].ledger.set_chunks(std::move(chunks), index, nullptr, {});
}

// The pool also changes without a tensor: it returns outgrown chunks, and other frameworks share it.
inline void notice_chunks(DeviceIndex index) {
    const auto source = known_source(index);
    if (!source) return;
    const size_t reserved = source->reserved();
    std::unique_lock guard(lock);
    if (total_size(devices[index].ledger.chunks()) != reserved) guard.unlock(), update_chunks(index, *source);
}

// Under the lock.
inline std::vector<Block> blocks_of(DeviceIndex device) {
    std::vector<Block> found;
    for (const auto &[pointer, block] : blocks) {
        if (block.device == device) found.push_back(block);
    }
    return found;
}

inline std::optional<Block> find_block(void *pointer) {
    const std::lock_guard guard(lock);
    const auto found = blocks.find(pointer);
    return found == blocks.end() ? std::nullopt : std::optional(found->second);
}

} // namespace cukeep_torch

#endif
