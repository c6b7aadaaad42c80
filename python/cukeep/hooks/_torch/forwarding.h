// An allocator that passes on to PyTorch's own whatever cukeep has no part in, such as private pools.
#ifndef CUKEEP_TORCH_FORWARDING_H
#define CUKEEP_TORCH_FORWARDING_H

#include <c10/cuda/CUDACachingAllocator.h>

namespace cukeep_torch {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using PoolId = c10::MempoolId_t;

class Forwarding : public caching::CUDAAllocator {
public:
    bool initialized() override { return native.initialized(); }
    void enable(bool value) override { native.enable(value); }
    bool isEnabled() const override { return native.isEnabled(); }
    void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override { native.enablePeerAccess(device, peer); }
    void copy_data(void *to, const void *from, size_t size) const override { native.copy_data(to, from, size); }
    std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return native.getIpcDevPtr(std::move(handle)); }
    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
        return native.getExpandableSegmentSizes(device);
    }

    void releasePool(DeviceIndex device, PoolId pool) override { native.releasePool(device, pool); }
    int getPoolUseCount(DeviceIndex device, PoolId pool) override { return native.getPoolUseCount(device, pool); }
    void setUseOnOOM(DeviceIndex device, PoolId pool, bool use) override { native.setUseOnOOM(device, pool, use); }
    void setNoSplit(DeviceIndex device, PoolId pool) override { native.setNoSplit(device, pool); }
    void createOrIncrefPool(DeviceIndex device, PoolId pool, std::shared_ptr<CUDAAllocator> source) override {
        native.createOrIncrefPool(device, pool, std::move(source));
    }
    bool checkPoolLiveAllocations(DeviceIndex device, PoolId pool, const std::unordered_set<void *> &live) override {
        return native.checkPoolLiveAllocations(device, pool, live);
    }
    std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device, PoolId pool) override {
        return native.getCheckpointState(device, pool);
    }

    bool isHistoryEnabled() override { return native.isHistoryEnabled(); }
    std::string getUserMetadata() override { return native.getUserMetadata(); }
    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &entries) override {
        native.recordAnnotation(entries);
    }
    // A tracker must hear of a segment's end before it happens, which cukeep does not announce.
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        native.attachAllocatorTraceTracker(std::move(tracker));
    }

protected:
    caching::CUDAAllocator &native = *caching::get();
};

} // namespace cukeep_torch

#endif
