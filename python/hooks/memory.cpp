// An allocation is a plain cukeep_malloc, and the hooks only count it. That is enough while all that a device has
// handed out came from one allocator.
//
// If the default changes under live allocations, an address no longer says where it came from. After a reset or a
// shutdown it may even be handed out twice, and cukeep_free would take the newer allocation for the older. So until the
// first allocator's pointers are gone, the others' allocations are buffers, which are listed here by address.
// So is an allocation that was padded to align it, since its address is not its block's.
#include "memory.h"

#include "lock.h"

#include <algorithm>
#include <map>

namespace hooks {

// Holding the allocator means that no free is the last to, and so none runs its release, which can wait for the device.
struct Source {
    Source(int device, cukeep::allocator taken, uint64_t first_id)
        : device(device), allocator(std::move(taken)), first_id(first_id), has_pool(hooks::has_pool(allocator)) {}

    ~Source() { allocator.reset_later(); }

    // Whether a reset or a shutdown has taken the allocator, and so all its allocations.
    bool is_taken() const {
        int32_t unused;
        return cukeep_get_device(allocator.id(), &unused) == CUKEEP_ERROR_RUNTIME_DOWN;
    }

    int device;
    cukeep::allocator allocator;
    uint64_t first_id;
    // A pool takes a block back without waiting. cukeep_free_later would queue the free under a log or if another
    // thread is in the pool, which would then grow.
    bool has_pool;
};

namespace {

constexpr size_t BLOCK_ALIGNMENT = 256, TEXTURE_ALIGNMENT = 512;

struct Device {
    std::weak_ptr<const Source> latest;
    // Where all the device's plain pointers came from, if it has any.
    SharedSource of_pointers;
    size_t pointers = 0;
};

struct Listed {
    ~Listed() { source->has_pool ? buffer.reset() : buffer.reset_later(); }

    SharedSource source;
    cukeep::buffer buffer;
};

// Destroying a Source or a Listed calls cukeep, so that never happens under the lock.
auto &devices = *new std::map<int, Device>;
auto &listed = *new std::multimap<void *, std::unique_ptr<Listed>>;

SharedSource latest_source(int device) {
    const std::lock_guard guard(lock);
    return devices[device].latest.lock();
}

// False if the device has pointers from another allocator.
bool count_pointer(const SharedSource &source) {
    const std::lock_guard guard(lock);
    Device &record = devices[source->device];
    if (record.pointers == 0) record.of_pointers = source;
    if (record.of_pointers->first_id != source->first_id) return false;
    ++record.pointers;
    return true;
}

// Returns the pointer's source, or null if the device has no pointers.
SharedSource uncount_pointer(int device) {
    const std::lock_guard guard(lock);
    const auto found = devices.find(device);
    if (found == devices.end() || found->second.pointers == 0) return nullptr;
    Device &record = found->second;
    return --record.pointers == 0 ? std::move(record.of_pointers) : SharedSource(record.of_pointers);
}

// What cukeep_free would find at this address. cukeep_use_on looks at the pointer before it refuses the stream.
enum class Found { NOTHING, LIVE, TAKEN };

Found find_pointer(void *pointer) {
    const cukeep_status status = cukeep_use_on(pointer, {UINT64_MAX});
    if (status == CUKEEP_ERROR_RUNTIME_DOWN) return Found::TAKEN;
    return status == CUKEEP_ERROR_INVALID_ID ? Found::LIVE : Found::NOTHING;
}

// A size that would overflow stays as it is, for cukeep to refuse.
size_t round_up(size_t size, size_t alignment) { return std::max(size, (size + alignment - 1) & -alignment); }

void *allocate_listed(const SharedSource &source, size_t size, cukeep_stream stream, size_t alignment) {
    const size_t padded = size + (alignment - BLOCK_ALIGNMENT);
    std::unique_ptr<Listed> entry(
        new Listed{source, cukeep::make<cukeep_buffer_create>(source->allocator, padded, stream)});
    const auto block = reinterpret_cast<uintptr_t>(cukeep::get<cukeep_buffer_data>(entry->buffer));
    void *const pointer = reinterpret_cast<void *>(round_up(block, alignment));
    const std::lock_guard guard(lock);
    listed.emplace(pointer, nullptr)->second = std::move(entry);
    return pointer;
}

// Under the lock.
auto oldest_listed(int device, void *pointer) {
    const auto [first, end] = listed.equal_range(pointer);
    const auto found = std::find_if(first, end, [device](auto &each) { return each.second->source->device == device; });
    return found == end ? listed.end() : found;
}

// Of two allocations at one address the dead one goes first, whichever is meant, so live memory never goes early.
bool release_listed(int device, void *pointer) {
    std::unique_ptr<Listed> oldest;
    std::unique_lock guard(lock);
    if (oldest_listed(device, pointer) == listed.end()) return false;
    const SharedSource of_pointers = devices[device].of_pointers;
    guard.unlock();
    if (of_pointers && of_pointers->is_taken() && find_pointer(pointer) == Found::TAKEN) return false;
    const std::lock_guard again(lock);
    const auto found = oldest_listed(device, pointer);
    if (found != listed.end()) oldest = std::move(listed.extract(found).mapped());
    return true;
}

// Null unless the newest that is listed at this address is live.
cukeep_buffer live_listed(void *pointer) {
    std::unique_lock guard(lock);
    const auto [first, end] = listed.equal_range(pointer);
    if (first == end) return {0};
    const cukeep_buffer buffer = std::prev(end)->second->buffer;
    guard.unlock();
    void *unused;
    return cukeep_buffer_data(buffer, &unused) == CUKEEP_OK ? buffer : cukeep_buffer{0};
}

} // namespace

bool has_pool(cukeep_allocator allocator) noexcept {
    cukeep_pool_usage usage{offsetof(cukeep_pool_usage, largest_free), 0, 0, 0};
    return cukeep_allocator_get_pool_usage(allocator, &usage) == CUKEEP_OK;
}

SharedSource default_source(int device) {
    cukeep::allocator allocator = cukeep::make<cukeep_device_get_allocator>(device);
    const uint64_t first_id = cukeep::get<cukeep_get_first_id>(allocator.id());
    SharedSource source = latest_source(device);
    if (source && source->first_id == first_id) return source;
    source = std::make_shared<Source>(device, std::move(allocator), first_id);
    const std::lock_guard guard(lock);
    devices[device].latest = source;
    return source;
}

void *allocate(const SharedSource &source, size_t size, cukeep_stream stream) {
    if (!count_pointer(source)) return allocate_listed(source, size, stream, BLOCK_ALIGNMENT);
    try {
        return cukeep::get<cukeep_malloc>(source->allocator, size, stream);
    } catch (...) {
        uncount_pointer(source->device);
        throw;
    }
}

// Rounded sizes keep a pool's blocks aligned until another user takes an odd size from it. Padding every request
// instead would make one of whole pages take a further page.
void *allocate_for_textures(const SharedSource &source, size_t size, cukeep_stream stream) {
    size = round_up(size, TEXTURE_ALIGNMENT);
    void *const pointer = allocate(source, size, stream);
    if (reinterpret_cast<uintptr_t>(pointer) % TEXTURE_ALIGNMENT == 0) return pointer;
    release(source->device, pointer);
    return allocate_listed(source, size, stream, TEXTURE_ALIGNMENT);
}

void release(int device, void *pointer) noexcept {
    if (!pointer || release_listed(device, pointer)) return;
    const SharedSource source = uncount_pointer(device);
    // After a reset the address may have gone to another device, or to another caller of cukeep_malloc.
    if (!source || (source->is_taken() && find_pointer(pointer) == Found::LIVE)) return;
    source->has_pool ? cukeep_free(pointer, {0}) : cukeep_free_later(pointer, {0});
}

bool is_live(void *pointer) noexcept { return live_listed(pointer).id != 0 || find_pointer(pointer) == Found::LIVE; }

cukeep_status use_on(void *pointer, cukeep_stream stream) noexcept {
    const cukeep_buffer buffer = live_listed(pointer);
    return buffer.id != 0 ? cukeep_buffer_use_on(buffer, stream) : cukeep_use_on(pointer, stream);
}

} // namespace hooks
