// The hooks for device memory: PyTorch's, which throw, and the others, which keep their failure.
#include "driver.h"
#include "hooks.h"
#include "interpreter.h"
#include "memory.h"
#include "streams.h"
#include "whole_device.h"

#include <cstdio>
#include <string>
#include <vector>

namespace {

// The devices that have a context. Naming any other to cukeep would create one, at hundreds of megabytes each.
std::vector<int> active_devices() {
    const int count = cukeep::get<cukeep_device_count>();
    std::vector<int> active;
    const auto get_state = hooks::driver_function<int, unsigned *, int *>("cuDevicePrimaryCtxGetState");
    active.reserve(count);
    if (!get_state || cukeep_runtime_enter({0}) != CUKEEP_OK) return active;
    for (int device = 0; device < count; ++device) {
        unsigned flags;
        if (int is_active = 0; get_state(device, &flags, &is_active) == 0 && is_active) active.push_back(device);
    }
    cukeep_runtime_leave({0});
    return active;
}

void *allocate_on(void *native, size_t size, int device, decltype(hooks::allocate) allocate) {
    if (size == 0) return nullptr;
    const hooks::SharedSource source = hooks::default_source(device);
    const hooks::SharedStream stream = hooks::share_stream(device, native);
    try {
        return allocate(source, size, stream ? stream->id.get() : cukeep_stream{0});
    } catch (...) {
        hooks::unshare_stream(device, native);
        throw;
    }
}

void free_on(void *native, void *pointer, int device) {
    if (!pointer) return;
    hooks::release(device, pointer);
    hooks::unshare_stream(device, native);
}

// False after the errors which mean that the memory is never handed out again.
bool check_unless_over(cukeep_status status) {
    if (status == CUKEEP_ERROR_EXITING || status == CUKEEP_ERROR_FORKED || status == CUKEEP_ERROR_RUNTIME_DOWN) {
        return false;
    }
    cukeep::check(status);
    return true;
}

// Without a destructor, so that it can be used to the very end of a thread.
thread_local struct {
    cukeep_status status;
    char message[1024];
} failure;

template <class Work> bool succeeds(Work work) noexcept {
    const auto fail = [](cukeep_status status, const char *message) {
        failure.status = status;
        std::snprintf(failure.message, sizeof failure.message, "%s", message);
        return false;
    };
    try {
        work();
        return true;
    } catch (const cukeep::error &error) {
        return fail(error.status(), error.what());
    } catch (const std::bad_alloc &) {
        return fail(CUKEEP_ERROR_OUT_OF_MEMORY, "there is no host memory left to note the allocation");
    }
}

} // namespace

void *cukeep_torch_malloc(size_t size, int device, void *stream) try {
    return allocate_on(stream, size, device, hooks::allocate_for_textures);
} catch (const cukeep::error &error) {
    if (error.status() != CUKEEP_ERROR_OUT_OF_MEMORY) throw;
    // PyTorch's own first words, by which programs tell this RuntimeError from others.
    throw std::runtime_error(std::string("CUDA out of memory. ") + error.what());
}

void cukeep_torch_free(void *pointer, size_t, int device, void *stream) noexcept { free_on(stream, pointer, device); }

void cukeep_torch_record_stream(void *pointer, void *native) {
    if (!hooks::is_live(pointer)) return;
    // A default stream comes without its device, so it is taken for the memory's legacy stream. A per-thread token
    // also goes on, as the current device's, because use_on the allocation's own stream holds nothing back.
    if (hooks::is_token(native) && !check_unless_over(hooks::use_on(pointer, {0}))) return;
    if (hooks::is_legacy(native)) return;
    cukeep_stream borrowed;
    if (!check_unless_over(cukeep_stream_borrow(0, native, CUKEEP_STREAM_FIND_DEVICE, &borrowed))) return;
    check_unless_over(hooks::use_on(pointer, cukeep::stream(borrowed)));
}

void cukeep_torch_empty_cache() {
    for (int device : active_devices()) cukeep::check(cukeep_device_trim(device));
}

void *cukeep_cupy_malloc(void *stream, size_t size, int device) noexcept {
    const hooks::GilScope gil;
    hooks::give_up_gil();
    void *pointer = nullptr;
    succeeds([&] { pointer = allocate_on(stream, size, device, hooks::allocate_for_textures); });
    return pointer;
}

void cukeep_cupy_free(void *stream, void *pointer, int device) noexcept {
    const hooks::GilScope gil;
    hooks::give_up_gil();
    free_on(stream, pointer, device);
}

void *cukeep_hooks_malloc(void *stream, size_t size, int device) noexcept {
    void *pointer = nullptr;
    succeeds([&] { pointer = allocate_on(stream, size, device, hooks::allocate); });
    return pointer;
}

void cukeep_hooks_free(void *stream, void *pointer, int device) noexcept { free_on(stream, pointer, device); }

bool cukeep_hooks_use_on(void *pointer, uint64_t stream) noexcept {
    return !hooks::is_live(pointer) || succeeds([&] { check_unless_over(hooks::use_on(pointer, {stream})); });
}

bool cukeep_hooks_use_on_device(uint64_t buffer, uint64_t allocator, uint64_t stream, uint64_t owner) noexcept {
    return succeeds([&] { hooks::use_on_device({buffer}, {allocator}, {stream}, {owner}); });
}

cukeep_status cukeep_hooks_failure(const char **message) noexcept {
    *message = failure.message;
    return failure.status;
}

uint64_t cukeep_hooks_claim_stream(void *stream) noexcept {
    const hooks::SharedStream shared = hooks::find_stream(0, stream);
    return shared && !shared->is_claimed.exchange(true) ? shared->id.id() : 0;
}

bool cukeep_hooks_keep_owner(uint64_t stream, void *owner, uint64_t interpreter) noexcept {
    return succeeds([&] {
        const auto context = cukeep::make<cukeep_device_runtime>(cukeep::get<cukeep_get_device>(stream));
        cukeep::handle keeper = hooks::keep_object(owner, {interpreter}, context);
        cukeep::check(cukeep_depend(stream, keeper.id()));
        const auto shared = hooks::find_stream(0, cukeep::get<cukeep_stream_native>(cukeep_stream{stream}));
        if (shared && shared->id.id() == stream) shared->keeper = std::move(keeper);
    });
}
