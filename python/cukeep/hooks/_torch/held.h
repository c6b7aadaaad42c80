// The freed blocks that record_stream holds back, each until an event on every stream that used it is done.
//
// cukeep_buffer_use_on would leave that to a helper thread, and the pool would grow until the helper looks. As in
// PyTorch's allocator, the next allocation looks instead. This has no lock, and never calls cukeep.
#ifndef CUKEEP_TORCH_HELD_H
#define CUKEEP_TORCH_HELD_H

#include "ledger.h"

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <unordered_map>

namespace cukeep_torch {

class HeldBlocks {
public:
    bool empty() const { return unrecorded_.empty() && by_stream_.empty(); }

    void add(const Block &block) {
        const auto shared = std::make_shared<Block>(block);
        for (const c10::cuda::CUDAStream &stream : block.users) unrecorded_[stream].push_back(shared);
    }

    // Records the events that are missing. After a failure the block stays held, and a later call tries again.
    void record(bool (*may_record_on)(c10::cuda::CUDAStream)) noexcept {
        for (auto next = unrecorded_.begin(); next != unrecorded_.end();) {
            auto &[stream, waiting] = *next;
            for (; !waiting.empty() && may_record_on(stream); waiting.pop_back()) {
                const cudaEvent_t event = recorded_on(stream);
                if (!event) break;
                by_stream_[stream].emplace_back(event, std::move(waiting.back()));
            }
            next = waiting.empty() ? unrecorded_.erase(next) : std::next(next);
        }
    }

    std::vector<cudaEvent_t> latest_events() const {
        std::vector<cudaEvent_t> events;
        for (const auto &[stream, uses] : by_stream_) events.push_back(uses.back().first);
        return events;
    }

    std::vector<Block> take_done() {
        std::vector<Block> done;
        // In any other mode, a query breaks another thread's capture.
        const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        for (auto next = by_stream_.begin(); next != by_stream_.end();) {
            auto &[stream, uses] = *next;
            for (; !uses.empty() && succeeds(cudaEventQuery(uses.front().first)); uses.pop_front()) {
                const auto &[event, block] = uses.front();
                spare_[stream.device_index()].push_back(event);
                if (block.use_count() == 1) done.push_back(std::move(*block));
            }
            next = uses.empty() ? by_stream_.erase(next) : std::next(next);
        }
        return done;
    }

private:
    // The runtime would otherwise show the error to PyTorch's next check.
    static bool succeeds(cudaError_t result) {
        if (result != cudaSuccess) static_cast<void>(cudaGetLastError());
        return result == cudaSuccess;
    }

    // Null after a failure.
    cudaEvent_t recorded_on(c10::cuda::CUDAStream stream) try {
        const c10::cuda::CUDAGuard selected(stream.device_index());
        std::vector<cudaEvent_t> &spare = spare_[stream.device_index()];
        cudaEvent_t event = spare.empty() ? nullptr : spare.back();
        if (!event && succeeds(cudaEventCreateWithFlags(&event, cudaEventDisableTiming))) spare.push_back(event);
        if (spare.empty() || !succeeds(cudaEventRecord(event, stream.stream()))) return nullptr;
        spare.pop_back();
        return event;
    } catch (const c10::Error &) {
        return nullptr;
    }

    std::unordered_map<c10::cuda::CUDAStream, std::vector<std::shared_ptr<Block>>> unrecorded_;
    // None is empty, and each is in its stream's order.
    std::unordered_map<c10::cuda::CUDAStream, std::deque<std::pair<cudaEvent_t, std::shared_ptr<Block>>>> by_stream_;
    // By device. They are never destroyed.
    std::unordered_map<c10::DeviceIndex, std::vector<cudaEvent_t>> spare_;
};

} // namespace cukeep_torch

#endif
