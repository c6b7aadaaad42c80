// PyTorch's CUDA allocator under cukeep. It is compiled on the user's machine, against the PyTorch that is installed.
//
// Tensors come from cukeep, except those in the private pool of a graph or a MemPool and those on a stream that cukeep
// cannot keep, which come from PyTorch's own allocator. One ledger for each device counts both.
#include "devices.h"
#include "forwarding.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>
#include <pthread.h>

namespace cukeep_torch {

namespace {

using caching::RecordContext;
using c10::CachingAllocator::format_size;

// How long to wait for queued frees once the device has done its work. Only an unrelated release can use it up.
constexpr uint32_t FLUSH_MILLISECONDS = 2000;
// Each further attempt needs another thread to have replaced the default allocator, or borrowed the stream, meanwhile.
constexpr int MAX_ATTEMPTS = 100;
constexpr char WAY_OUT[] = " Create the tensor inside `with torch.cuda.use_mem_pool(pool):`, where `pool` is a "
                           "torch.cuda.MemPool, and PyTorch's own allocator serves it.";

struct OutOfMemory {
    std::string cause;
};

thread_local std::vector<std::string> compile_contexts;

// The owner of an ExternalStream may destroy it before its tensors. PyTorch uses such a stream's address as its id.
bool is_external(c10::cuda::CUDAStream stream) {
    return stream.id() != 0 && stream.id() == reinterpret_cast<c10::StreamId>(stream.stream());
}

// cukeep refuses a green context's stream, and everything once exit has begun. PyTorch's allocator takes both.
bool is_refusal(cukeep_status status) {
    return status == CUKEEP_ERROR_INVALID_ARGUMENT || status == CUKEEP_ERROR_EXITING;
}

class Allocator final : public Forwarding {
public:
    std::string name() override { return "cukeep"; }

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

    // ---- Allocating and freeing ----

    c10::DataPtr allocate(size_t size) override {
        if (!native.isEnabled()) return native.allocate(size);
        const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        void *const pointer = allocate_on(size, stream.device_index(), stream.stream(), !is_external(stream));
        return {pointer, pointer, delete_any, stream.device()};
    }

    void *raw_alloc(size_t size) override { return raw_alloc_with_stream(size, c10::cuda::getCurrentCUDAStream()); }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        if (!native.isEnabled()) return native.raw_alloc_with_stream(size, stream);
        const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream();
        return allocate_on(size, current.device_index(), stream, stream == current.stream() && !is_external(current));
    }

    // torch.compile's graphs take a storage for the allocator's only if it has this deleter, so all of them do.
    c10::DeleterFnPtr raw_deleter() const override { return native.isEnabled() ? delete_any : native.raw_deleter(); }

    void raw_delete(void *pointer) override {
        if (!pointer) return;
        const std::optional<Caller> caller = caller_for(RecordContext::ALL);
        std::unique_lock guard(lock);
        const auto found = blocks.find(pointer);
        if (found == blocks.end()) return guard.unlock(), native.raw_delete(pointer);
        const Block block = std::move(found->second);
        blocks.erase(found);
        note(TraceEntry::FREE_REQUESTED, block, caller);
        note(TraceEntry::FREE_COMPLETED, block, caller);
        if (block.is_segment) note(TraceEntry::SEGMENT_FREE, block, caller);
        report(block, -1, guard);
        // A pool takes its block back at once. Any other free may wait for the device, and so is queued.
        block.is_segment ? cukeep_destroy_later(block.buffer.id) : cukeep_buffer_destroy(block.buffer);
    }

    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override {
        if (!data || data.get_deleter() != delete_any) return native.recordStream(data, stream);
        const std::optional<Block> block = find_block(data.get());
        if (!block) {
            // PyTorch's allocator looks at the deleter, which does nothing without a context.
            return native.recordStream({data.get(), nullptr, native.raw_deleter(), data.device()}, stream);
        }
        if (stream.device_index() == block->device && stream.stream() == block->stream) return;
        try {
            const auto borrowed = cukeep::make<cukeep_stream_borrow>(stream.device_index(), stream.stream(), 0);
            cukeep::check(cukeep_buffer_use_on(block->buffer, borrowed));
        } catch (const cukeep::error &error) {
            // After these the memory is never handed out again.
            if (error.status() == CUKEEP_ERROR_EXITING || error.status() == CUKEEP_ERROR_RUNTIME_DOWN) return;
            TORCH_CHECK(false, "record_stream: ", error.what(), ".", is_refusal(error.status()) ? WAY_OUT : "");
        }
    }

    void emptyCache(PoolId pool) override {
        native.emptyCache(pool);
        if (pool != PoolId{0, 0}) return;
        std::vector<DeviceIndex> used;
        for (DeviceIndex index = 0; index < DeviceIndex(devices.size()); ++index) {
            // As in PyTorch, nothing goes back while a pool is open, since that may be for a capture.
            const std::lock_guard guard(lock);
            if (devices[index].allocator.id && devices[index].open_pools.empty()) used.push_back(index);
        }
        if (cukeep_is_exiting()) return;
        const auto trim = [&] {
            for (DeviceIndex index : used) {
                cukeep::check(cukeep_device_trim(index));
                refresh(index);
            }
        };
        trim();
        if (cukeep::get<cukeep_get_counters>().queued == 0) return;
        for (DeviceIndex index : used) {
            const c10::cuda::CUDAGuard selected(index);
            c10::cuda::device_synchronize();
        }
        cukeep_flush_for(FLUSH_MILLISECONDS);
        trim();
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        native.setMemoryFraction(fraction, device);
        const size_t total = getMemoryInfo(device).second;
        const std::lock_guard guard(lock);
        devices[device].allowed = fraction < 1 ? size_t(fraction * double(total)) : SIZE_MAX;
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        const std::lock_guard guard(lock);
        observers_.push_back(std::move(observer));
    }

    // cuDNN sizes its workspace by this.
    void cacheInfo(DeviceIndex device, size_t *largest) override {
        native.cacheInfo(device, largest);
        cukeep_pool_usage usage{sizeof usage, 0, 0, 0};
        cukeep_allocator_get_pool_usage(allocator_of(device), &usage);
        *largest = std::max<size_t>(*largest, usage.largest_free);
    }

    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            cudaStream_t stream, bool has_peer_access) override {
        // Between devices that are no peers, only this call can copy virtual memory and that of a driver's pool.
        if (!has_peer_access && to_device != from_device) {
            return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
        }
        return native.memcpyAsync(to, to_device, from, from_device, size, stream, has_peer_access);
    }

    void *getBaseAllocation(void *pointer, size_t *size) override {
        const std::optional<Block> block = find_block(pointer);
        if (!block) return native.getBaseAllocation(pointer, size);
        const std::lock_guard guard(lock);
        const Range *chunk = devices[block->device].ledger.chunk_at(block->address);
        const Range base = chunk && block->range().end() <= chunk->end() ? *chunk : block->range();
        if (size) *size = base.size;
        return reinterpret_cast<void *>(base.address);
    }

    caching::ShareableHandle shareIpcHandle(void *pointer) override {
        TORCH_CHECK(!find_block(pointer), "cukeep cannot share its memory with another process.", WAY_OUT);
        return native.shareIpcHandle(pointer);
    }

    // ---- Private pools ----

    void beginAllocateToPool(DeviceIndex device, PoolId pool, std::function<bool(cudaStream_t)> takes) override {
        native.beginAllocateToPool(device, pool, takes);
        // A capture begins next on the current stream. If cukeep knows that one, it holds back what would break it.
        if (const auto stream = c10::cuda::getCurrentCUDAStream(device); !is_external(stream)) {
            borrow_stream(device, stream.stream());
        }
        const std::lock_guard guard(lock);
        devices[device].open_pools.emplace_back(pool, std::move(takes));
    }

    void endAllocateToPool(DeviceIndex device, PoolId pool) override {
        native.endAllocateToPool(device, pool);
        const std::lock_guard guard(lock);
        auto &open = devices[device].open_pools;
        const auto found = std::find_if(open.begin(), open.end(), [&](auto &each) { return each.first == pool; });
        if (found != open.end()) open.erase(found);
    }

    caching::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                                    std::shared_ptr<caching::AllocatorState> state) override {
        caching::CheckpointDelta delta = native.setCheckpointPoolState(device, std::move(state));
        for (c10::DataPtr &data : delta.dataptrs_allocd) {
            TORCH_INTERNAL_ASSERT(data.compare_exchange_deleter(native.raw_deleter(), delete_any));
        }
        return delta;
    }

    // ---- Figures ----

    DeviceStats getDeviceStats(DeviceIndex device) override {
        const DeviceStats of_native = native.getDeviceStats(device);
        refresh_if_changed(device);
        const std::lock_guard guard(lock);
        DeviceStats stats = devices[device].ledger.stats;
        stats.active = stats.allocation;
        stats.active_bytes = stats.allocated_bytes;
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
        // Its entries reach the ledger, so it need not keep them.
        native.recordHistory(is_on, get_stack, 1, when, clear, skipped);
        get_stack_ = get_stack;
        stacks_for_ = when;
        has_history_ = is_on;
        const std::lock_guard guard(lock);
        for (Device &device : devices) {
            device.ledger.set_history(is_on ? std::max<size_t>(capacity, 1) : 0, skipped);
            if (clear || !is_on) device.ledger.history.clear();
        }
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

    static Allocator *installed;

private:
    static void delete_any(void *pointer) { installed->raw_delete(pointer); }

    void *allocate_on(size_t size, DeviceIndex device, cudaStream_t stream, bool is_lasting) {
        if (size == 0) return nullptr;
        const std::optional<Caller> caller = caller_for(RecordContext::STATE);
        for (bool is_retry = false;; is_retry = true) {
            std::string cause;
            try {
                void *const pointer = from_cukeep(size, device, stream, is_lasting, caller);
                return pointer ? pointer : native.raw_alloc_with_stream(size, stream);
            } catch (const OutOfMemory &failure) {
                cause = failure.cause;
            } catch (const c10::OutOfMemoryError &) {
                cause = "The request was for PyTorch's own allocator, which serves graphs and MemPools";
            }
            // cukeep waits only briefly for the device, and each allocator may be keeping what the other lacks.
            emptyCache({0, 0});
            if (is_retry) fail(size, device, stream, cause, caller);
            const std::lock_guard guard(lock);
            ++devices[device].ledger.stats.num_alloc_retries;
        }
    }

    // Null if the request is for PyTorch's own allocator.
    void *from_cukeep(size_t size, DeviceIndex index, cudaStream_t stream, bool is_lasting,
                      const std::optional<Caller> &caller) {
        Device &device = devices[index];
        for (int attempt = 1;; ++attempt) {
            std::unique_lock guard(lock);
            if (device.ledger.allocated() + round_up(size) > device.allowed) throw over_fraction();
            for (const auto &[pool, takes] : device.open_pools) {
                if (takes(stream)) return nullptr;
            }
            const cukeep_allocator allocator = device.allocator;
            const cukeep_stream on = device.id_of(stream);
            if (!on.id && !is_lasting) return nullptr;
            guard.unlock();

            Block block{0, size, stream, nullptr, {}, index, false};
            cukeep_status status = allocator.id && on.id ? take(allocator, on, block) : CUKEEP_ERROR_STALE;
            if (status == CUKEEP_OK) return enter(std::move(block), caller);
            if ((status == CUKEEP_ERROR_STALE || status == CUKEEP_ERROR_RUNTIME_DOWN) && attempt < MAX_ATTEMPTS) {
                refresh(index);
                status = borrow_stream(index, stream);
            }
            if (is_refusal(status)) return nullptr;
            if (status == CUKEEP_ERROR_OUT_OF_MEMORY) throw OutOfMemory{cukeep_last_error()};
            TORCH_CHECK(status == CUKEEP_OK, cukeep_last_error());
        }
    }

    // Sizes in multiples of ALIGNMENT keep a pool aligned, so only one that has other users ever needs the padding.
    static cukeep_status take(cukeep_allocator allocator, cukeep_stream stream, Block &block) {
        for (size_t padding = 0;; padding = ALIGNMENT) {
            void *data = nullptr;
            cukeep_status status = cukeep_buffer_create(allocator, block.range().size + padding, stream, &block.buffer);
            if (status != CUKEEP_OK) return status;
            status = cukeep_buffer_data(block.buffer, &data);
            block.address = round_up(reinterpret_cast<uintptr_t>(data));
            if (status == CUKEEP_OK && (padding || block.address == reinterpret_cast<uintptr_t>(data))) return status;
            cukeep_buffer_destroy(block.buffer);
            if (status != CUKEEP_OK) return status;
        }
    }

    // Enters a new block in the ledger, with the chunk that the pool may have added for it.
    static void *enter(Block block, const std::optional<Caller> &caller) {
        cukeep::buffer unless_entered(block.buffer);
        const Device &device = devices[block.device];
        std::unique_lock guard(lock);
        if (!device.ledger.is_in_chunks(block.range())) {
            const size_t allowed = device.allowed;
            guard.unlock();
            if (!refresh(block.device, allowed, block.stream, caller)) throw over_fraction();
            guard.lock();
            block.is_segment = !device.ledger.is_in_chunks(block.range());
            if (block.is_segment) note(TraceEntry::SEGMENT_ALLOC, block, caller);
        }
        void *const pointer = reinterpret_cast<void *>(block.address);
        if (caller) block.stack = caller->stack;
        blocks[pointer] = block;
        static_cast<void>(unless_entered.release());
        note(TraceEntry::ALLOC, block, caller);
        report(block, 1, guard);
        return pointer;
    }

    static OutOfMemory over_fraction() { return {"That is more than set_per_process_memory_fraction allows"}; }

    [[noreturn]] void fail(size_t size, DeviceIndex index, cudaStream_t stream, const std::string &cause,
                           const std::optional<Caller> &caller) {
        const auto [free, total] = getMemoryInfo(index);
        std::unique_lock guard(lock);
        Ledger &ledger = devices[index].ledger;
        ++ledger.stats.num_ooms;
        ledger.note(TraceEntry::OOM, index, {free, size}, stream, caller);
        const size_t allocated = ledger.allocated(), reserved = ledger.reserved();
        const size_t allowed = std::min(devices[index].allowed, total);
        const auto observers = observers_;
        guard.unlock();
        c10::reportOutOfMemoryToProfiler(int64_t(size), allocated, reserved, {c10::kCUDA, index});
        for (const auto &observer : observers) observer(index, size, allowed, free);
        // Programs tell this error from others by its first words.
        TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ", format_size(size), ". GPU ",
                         int(index), " has a total capacity of ", format_size(total), " of which ", format_size(free),
                         " is free. ", format_size(allowed), " allowed; ", format_size(allocated), " allocated; ",
                         format_size(reserved), " reserved. ", cause, ".");
    }

    // Empty without a history. Gathering a stack takes the GIL.
    std::optional<Caller> caller_for(RecordContext step) {
        if (!has_history_) return std::nullopt;
        const caching::CreateContextFn get_stack = get_stack_;
        return Caller{get_stack && stacks_for_ >= step ? get_stack() : nullptr,
                      compile_contexts.empty() ? "N/A" : compile_contexts.back(), native.getUserMetadata()};
    }

    // Unlocks, and tells the profiler and PyTorch's stream sanitizer of an allocation (1) or a free (-1).
    static void report(const Block &block, int sign, std::unique_lock<std::mutex> &guard) {
        const Ledger &ledger = devices[block.device].ledger;
        const size_t allocated = ledger.allocated(), reserved = ledger.reserved();
        guard.unlock();
        c10::reportMemoryUsageToProfiler(reinterpret_cast<void *>(block.address), sign * int64_t(block.range().size),
                                         allocated, reserved, {c10::kCUDA, block.device});
        if (const auto *sanitizer = c10::impl::GPUTrace::get_trace(); sanitizer && sign > 0) {
            (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, block.address);
        } else if (sanitizer) {
            (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, block.address);
        }
    }

    std::vector<caching::OutOfMemoryObserver> observers_;
    std::atomic<bool> has_history_{false};
    std::atomic<caching::CreateContextFn> get_stack_{nullptr};
    std::atomic<RecordContext> stacks_for_{RecordContext::NEVER};
    c10::ApproximateClockToUnixTimeConverter clock_;
};

Allocator *Allocator::installed;

} // namespace

} // namespace cukeep_torch

// False if PyTorch has begun to use its allocator.
extern "C" __attribute__((visibility("default"))) bool cukeep_torch_install() {
    using namespace cukeep_torch;
    if (caching::get()->initialized()) return false;
    pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });
    Allocator::installed = new Allocator;
    caching::allocator.store(Allocator::installed);
    // torch.accelerator looks here.
    c10::SetAllocator(c10::kCUDA, Allocator::installed);
    return true;
}
