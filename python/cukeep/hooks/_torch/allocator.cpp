// PyTorch's CUDA allocator under cukeep. It is compiled on the user's machine, against the PyTorch that is installed.
//
// Tensors come from cukeep, except those in the private pool of a graph or a MemPool and those on a stream that cukeep
// cannot keep, which come from PyTorch's own allocator. One ledger for each device counts both.
#include "reporting.h"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/env.h>
#include <pthread.h>

namespace cukeep_torch {

namespace {

using c10::CachingAllocator::format_size;

// How long to wait for queued frees once the device has done its work. Only an unrelated release can use it up.
constexpr uint32_t FLUSH_MILLISECONDS = 2000;
// Each further attempt needs another thread to have replaced the default allocator, or borrowed the stream, meanwhile.
constexpr int MAX_ATTEMPTS = 100;

bool is_forked;

struct OutOfMemory {
    std::string cause;
};

// The owner of an ExternalStream may destroy it before its tensors. PyTorch uses such a stream's address as its id.
bool is_external(c10::cuda::CUDAStream stream) {
    return stream.id() != 0 && stream.id() == reinterpret_cast<c10::StreamId>(stream.stream());
}

// cukeep refuses a green context's stream, and everything once exit has begun. PyTorch's allocator takes both.
bool is_refusal(cukeep_status status) {
    return status == CUKEEP_ERROR_INVALID_ARGUMENT || status == CUKEEP_ERROR_EXITING;
}

class Allocator final : public Reporting {
public:
    std::string name() override { return "cukeep"; }

    // ---- Allocating and freeing ----

    c10::DataPtr allocate(size_t size) override {
        if (!is_caching()) return native.allocate(size);
        const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        void *const pointer = allocate_on(size, stream.device_index(), stream.stream(), !is_external(stream));
        return {pointer, pointer, delete_any, stream.device()};
    }

    void *raw_alloc(size_t size) override { return raw_alloc_with_stream(size, c10::cuda::getCurrentCUDAStream()); }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        if (!is_caching()) return native.raw_alloc_with_stream(size, stream);
        const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream();
        return allocate_on(size, current.device_index(), stream, stream == current.stream() && !is_external(current));
    }

    // torch.compile's graphs take a storage for the allocator's only if it has this deleter, so all of them do.
    c10::DeleterFnPtr raw_deleter() const override { return is_caching() ? delete_any : native.raw_deleter(); }

    void raw_delete(void *pointer) override {
        if (!delete_block(pointer)) native.raw_delete(pointer);
    }

    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override {
        if (!data || data.get_deleter() != delete_any) return native.recordStream(data, stream);
        std::unique_lock guard(lock);
        if (const auto found = blocks.find(data.get()); found != blocks.end()) {
            Block &block = found->second;
            const bool is_own = stream.device_index() == block.device && stream.stream() == block.stream;
            if (!is_own && !std::count(block.users.begin(), block.users.end(), stream)) block.users.push_back(stream);
            return;
        }
        guard.unlock();
        // PyTorch's allocator looks at the deleter, which does nothing without a context.
        native.recordStream({data.get(), nullptr, delete_native_, data.device()}, stream);
    }

    void emptyCache(PoolId pool) override {
        native.emptyCache(pool);
        for (DeviceIndex index = 0; pool == PoolId{0, 0} && size_t(index) < devices.size(); ++index) trim(index, false);
    }

    double getMemoryFraction(DeviceIndex device) override {
        const std::lock_guard guard(lock);
        return devices.at(device).fraction;
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        native.setMemoryFraction(fraction, device);
        const size_t total = getMemoryInfo(device).second;
        const std::lock_guard guard(lock);
        devices[device].fraction = fraction;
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
        TORCH_CHECK(!find_block(pointer), "cukeep cannot share its memory with another process. Create the tensor ",
                    "inside `with torch.cuda.use_mem_pool(pool):`, where `pool` is a torch.cuda.MemPool, and ",
                    "PyTorch's own allocator serves it.");
        return native.shareIpcHandle(pointer);
    }

    // ---- Private pools ----

    void beginAllocateToPool(DeviceIndex device, PoolId pool, std::function<bool(cudaStream_t)> takes) override {
        native.beginAllocateToPool(device, pool, takes);
        // A capture begins next on the current stream. If cukeep knows that one, it holds back what would break it.
        if (const auto stream = c10::cuda::getCurrentCUDAStream(device); !is_external(stream)) {
            borrow_stream(device, stream.stream());
        }
        std::unique_lock guard(lock);
        devices[device].open_pools.emplace_back(pool, std::move(takes));
        share_fraction(device, guard);
    }

    void endAllocateToPool(DeviceIndex device, PoolId pool) override {
        native.endAllocateToPool(device, pool);
        std::unique_lock guard(lock);
        auto &open = devices[device].open_pools;
        const auto found = std::find_if(open.begin(), open.end(), [&](auto &each) { return each.first == pool; });
        if (found != open.end()) open.erase(found);
        share_fraction(device, guard);
    }

    caching::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                                    std::shared_ptr<caching::AllocatorState> state) override {
        caching::CheckpointDelta delta = native.setCheckpointPoolState(device, std::move(state));
        for (c10::DataPtr &data : delta.dataptrs_allocd) {
            TORCH_INTERNAL_ASSERT(data.compare_exchange_deleter(delete_native_, delete_any));
        }
        return delta;
    }

    static Allocator *installed;

private:
    bool is_caching() const { return !is_never_caching_ && native.isEnabled(); }

    static void delete_any(void *pointer) {
        if (!installed->delete_block(pointer)) installed->delete_native_(pointer);
    }

    // False if the pointer is of PyTorch's own allocator.
    bool delete_block(void *pointer) {
        if (!pointer) return true;
        const std::optional<Caller> caller = caller_for(RecordContext::ALL);
        std::unique_lock guard(lock);
        const auto found = blocks.find(pointer);
        if (found == blocks.end()) return false;
        Block block = std::move(found->second);
        blocks.erase(found);
        note(TraceEntry::FREE_REQUESTED, block, caller);
        const Totals totals(block);
        if (block.users.empty()) {
            give_back(block, caller, guard);
        } else {
            devices[block.device].held.add(block);
            guard.unlock();
            if (!is_forked && !cukeep_is_exiting()) {
                const std::lock_guard again(lock);
                devices[block.device].held.record(may_record_on);
            }
        }
        totals.report(block, -1);
        return true;
    }

    // Gives the driver what cukeep has idle on a device, and waits for the work that is in the way.
    static void trim(DeviceIndex index, bool is_short) {
        if (cukeep_is_exiting()) return;
        Device &device = devices[index];
        std::unique_lock guard(lock);
        // As in PyTorch, nothing goes back while a pool is open, since that may be for a capture.
        if (!device.allocator.id || !device.open_pools.empty()) return;
        device.held.record(may_record_on);
        const auto events = device.held.latest_events();
        guard.unlock();
        for (const cudaEvent_t event : events) C10_CUDA_CHECK(cudaEventSynchronize(event));
        guard.lock();
        collect(device, guard);
        const cukeep_allocator allocator = device.allocator;
        guard.unlock();
        const size_t before = total_size(chunks_of(allocator));
        cukeep::check(cukeep_device_trim(index));
        const bool may_be_queued = is_short || before == 0 || total_size(chunks_of(allocator)) < before;
        if (may_be_queued && cukeep::get<cukeep_get_counters>().queued > 0) {
            const c10::cuda::CUDAGuard selected(index);
            c10::cuda::device_synchronize();
            cukeep_flush_for(FLUSH_MILLISECONDS);
        }
        refresh(index);
    }

    // While a pool is open, PyTorch's allocator gets what cukeep leaves of the memory fraction. It unlocks.
    void share_fraction(DeviceIndex index, std::unique_lock<std::mutex> &guard) {
        const Device &device = devices[index];
        if (device.allowed == SIZE_MAX || device.allowed == 0) return;
        const size_t reserved = device.open_pools.empty() ? 0 : total_size(device.ledger.chunks());
        const double fraction = device.fraction, allowed = double(device.allowed);
        guard.unlock();
        const size_t taken = reserved - std::min(reserved, used_by_others(index));
        const double share = fraction * std::max(0.0, 1 - double(taken) / allowed);
        native.setMemoryFraction(share, index);
    }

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
            // PyTorch's frees the pools of dead graphs on every device, which would break a capture.
            if (!is_any_pool_open()) native.emptyCache({0, 0});
            trim(device, true);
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
            if (!device.held.empty()) collect(device, guard);
            if (device.ledger.allocated() + round_up(size) > device.allowed) throw over_fraction();
            for (const auto &[pool, takes] : device.open_pools) {
                if (takes(stream)) return nullptr;
            }
            const cukeep_allocator allocator = device.allocator;
            const cukeep_stream on = device.id_of(stream);
            if (!on.id && !is_lasting) return nullptr;
            guard.unlock();

            Block block{0, size, stream, nullptr, {}, index, false, {}};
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
        Device &device = devices[block.device];
        std::unique_lock guard(lock);
        if (!device.ledger.is_in_chunks(block.range())) {
            const size_t allowed = device.allowed;
            guard.unlock();
            const size_t others = allowed == SIZE_MAX ? 0 : used_by_others(block.device, block.range().size);
            if (!refresh(block.device, allowed + others, block.stream, caller)) throw over_fraction();
            guard.lock();
            block.is_segment = !device.ledger.is_in_chunks(block.range());
            if (block.is_segment) note(TraceEntry::SEGMENT_ALLOC, block, caller);
        }
        void *const pointer = reinterpret_cast<void *>(block.address);
        if (caller) block.stack = caller->stack;
        blocks[pointer] = block;
        device.taken += block.range().size;
        static_cast<void>(unless_entered.release());
        note(TraceEntry::ALLOC, block, caller);
        const Totals totals(block);
        guard.unlock();
        totals.report(block, 1);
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

    const bool is_never_caching_ = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
    // Unlike its raw_delete, this one still suits a cached block after caching has been switched off.
    const c10::DeleterFnPtr delete_native_ = native.raw_deleter();
    std::vector<caching::OutOfMemoryObserver> observers_;
};

Allocator *Allocator::installed;

// A child that is forked before CUDA has started can still use it.
void after_fork() {
    is_forked = Allocator::installed->initialized();
    lock.unlock();
}

} // namespace

} // namespace cukeep_torch

// False if PyTorch has begun to use its allocator.
extern "C" __attribute__((visibility("default"))) bool cukeep_torch_install() {
    using namespace cukeep_torch;
    const std::lock_guard guard(lock);
    if (Allocator::installed) return true;
    if (caching::get()->initialized()) return false;
    pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, after_fork);
    Allocator::installed = new Allocator;
    caching::allocator.store(Allocator::installed);
    // torch.accelerator looks here.
    c10::SetAllocator(c10::kCUDA, Allocator::installed);
    return true;
}
