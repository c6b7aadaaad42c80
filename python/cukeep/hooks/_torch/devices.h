// The allocator's state: what it has borrowed and a ledger for each device, and the live blocks, all under one lock.
//
// Neither allocator is called under the lock: cukeep may run Python, and PyTorch's reports to the ledger under its own.
#ifndef CUKEEP_TORCH_DEVICES_H
#define CUKEEP_TORCH_DEVICES_H

#include "forwarding.h"
#include "held.h"
#include "ledger.h"

#include <c10/util/flat_hash_map.h>
#include <cukeep.hpp>

#include <mutex>
#include <optional>

namespace cukeep_torch {

struct Device {
    // cukeep's own id of the default allocator, which ends when that is replaced. Null before the first tensor.
    cukeep_allocator allocator{};
    // PyTorch never destroys its own streams, so these are borrowed for good.
    ska::flat_hash_map<void *, cukeep::stream> streams;
    Ledger ledger;
    // How many threads have set out to list the pool's chunks, and which of them listed those in the ledger.
    uint64_t listings = 0, latest_listing = 0;
    // The private pools that are taking allocations, each with its test of a stream.
    std::vector<std::pair<PoolId, std::function<bool(cudaStream_t)>>> open_pools;
    // From set_per_process_memory_fraction.
    double fraction = 1;
    size_t allowed = SIZE_MAX;
    HeldBlocks held;
    // The bytes of the live and the held blocks.
    size_t taken = 0;

    // Null if it has not been borrowed.
    cukeep_stream id_of(cudaStream_t stream) const {
        const auto found = streams.find(stream);
        return found == streams.end() ? cukeep_stream{0} : found->second.get();
    }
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

// By address. There are none without a pool.
inline std::vector<Range> chunks_of(cukeep_allocator allocator, size_t expected = 0) {
    std::vector<cukeep_allocation> list;
    for (size_t count = expected + 256; count != list.size();) {
        const size_t capacity = count;
        list.resize(capacity);
        if (cukeep_allocator_list_chunks(allocator, list.data(), capacity, &count) != CUKEEP_OK) count = 0;
        list.resize(std::min(count, capacity));
    }
    std::vector<Range> chunks;
    for (const auto &[pointer, size] : list) chunks.push_back({reinterpret_cast<uintptr_t>(pointer), size});
    return chunks;
}

// Brings the allocator and its chunks up to date. False, with no change, if the pool has grown past `limit`.
inline bool refresh(DeviceIndex index, size_t limit = SIZE_MAX, void *stream = nullptr,
                    const std::optional<Caller> &caller = {}) {
    Device &device = devices.at(index);
    std::unique_lock guard(lock);
    const uint64_t listing = ++device.listings;
    const size_t known = device.ledger.chunks().size();
    guard.unlock();
    cukeep_allocator allocator;
    const cukeep_status status = cukeep_device_borrow_allocator(index, &allocator);
    if (status == CUKEEP_ERROR_EXITING) return true;
    TORCH_CHECK(status == CUKEEP_OK, cukeep_last_error());
    std::vector<Range> chunks = chunks_of(allocator, known);
    guard.lock();
    if (listing < device.latest_listing) return true;
    const size_t before = total_size(device.ledger.chunks()), after = total_size(chunks);
    const bool is_same = allocator.id == device.allocator.id;
    if (is_same && after > before && device.ledger.reserved() + after - before > limit) return false;
    device.latest_listing = listing;
    device.allocator = allocator;
    device.ledger.set_chunks(std::move(chunks), index, stream, caller);
    if (is_same) return true;
    for (auto &[pointer, block] : blocks) {
        if (block.device != index || block.is_segment != device.ledger.is_in_chunks(block.range())) continue;
        block.is_segment = !block.is_segment;
        note(block.is_segment ? TraceEntry::SEGMENT_ALLOC : TraceEntry::SEGMENT_FREE, block, {});
    }
    return true;
}

// Under the lock. Gives cukeep a block that no stream is using but its own, and unlocks for that.
inline void give_back(const Block &block, const std::optional<Caller> &caller, std::unique_lock<std::mutex> &guard) {
    note(TraceEntry::FREE_COMPLETED, block, caller);
    if (block.is_segment) note(TraceEntry::SEGMENT_FREE, block, caller);
    devices[block.device].taken -= block.range().size;
    guard.unlock();
    // A pool takes its block back at once. Any other free may wait for the device, and so is queued.
    block.is_segment ? cukeep_destroy_later(block.buffer.id) : cukeep_buffer_destroy(block.buffer);
}

// A pool may be open for a capture, which would swallow an event.
inline bool may_record_on(c10::cuda::CUDAStream stream) { return devices[stream.device_index()].open_pools.empty(); }

// Gives back the held blocks whose streams are done. It is called under the lock, and unlocks meanwhile.
inline void collect(Device &device, std::unique_lock<std::mutex> &guard) {
    device.held.record(may_record_on);
    for (const Block &block : device.held.take_done()) give_back(block, {}, guard), guard.lock();
}

inline cukeep_allocator allocator_of(DeviceIndex device) {
    const std::lock_guard guard(lock);
    return devices.at(device).allocator;
}

inline bool is_any_pool_open() {
    const std::lock_guard guard(lock);
    return std::any_of(devices.begin(), devices.end(), [](auto &device) { return !device.open_pools.empty(); });
}

// It leaves out the largest free block, which takes a search. All is 0 without a pool.
inline cukeep_pool_usage usage_of(DeviceIndex device) {
    const cukeep_allocator allocator = allocator_of(device);
    cukeep_pool_usage usage{offsetof(cukeep_pool_usage, largest_free), 0, 0, 0};
    if (allocator.id) cukeep_allocator_get_pool_usage(allocator, &usage);
    return usage;
}

// What other frameworks have in the pool, which does not count against PyTorch's memory fraction. `just_taken` is the
// size of a block that is not yet in the ledger.
inline size_t used_by_others(DeviceIndex device, size_t just_taken = 0) {
    const size_t in_use = usage_of(device).in_use;
    const std::lock_guard guard(lock);
    return in_use - std::min(in_use, devices[device].taken + just_taken);
}

// The pool also changes without a tensor: it returns outgrown chunks, and other frameworks share it.
inline void refresh_if_changed(DeviceIndex device) {
    const cukeep_pool_usage usage = usage_of(device);
    std::unique_lock guard(lock);
    const bool has_changed = total_size(devices[device].ledger.chunks()) != usage.reserved;
    guard.unlock();
    if (has_changed) refresh(device);
}

// Borrows a stream, unless it has an id that no reset or shutdown has taken.
inline cukeep_status borrow_stream(DeviceIndex device, cudaStream_t stream) {
    std::unique_lock guard(lock);
    cukeep_stream id = devices[device].id_of(stream);
    guard.unlock();
    if (void *unused; id.id && cukeep_stream_native(id, &unused) == CUKEEP_OK) return CUKEEP_OK;
    // PyTorch's allocator keeps a block on its stream, and programs such as FSDP rely on that instead of record_stream.
    constexpr uint32_t FLAGS = CUKEEP_STREAM_WHOLE_DEVICE;
    if (const cukeep_status status = cukeep_stream_borrow(device, stream, FLAGS, &id)) return status;
    cukeep::stream borrowed(id);
    cukeep_set_label(borrowed.id(), "PyTorch's");
    const std::lock_guard again(lock);
    std::swap(devices[device].streams[stream], borrowed);
    return CUKEEP_OK;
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
