// The hooks for device memory: PyTorch's, which throw, and those for CuPy and cuda.core, which keep their failure.
#include "hooks.h"
#include "interpreter.h"
#include "ledger.h"

#include <dlfcn.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

// The devices that have a context. Naming any other to cukeep would create one, at hundreds of megabytes each.
std::vector<int> active_devices() {
    const int count = cukeep::get<cukeep_device_count>();
    std::vector<int> active;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver) return active;
    using GetState = int (*)(int device, unsigned *flags, int *is_active);
    const auto get_state = reinterpret_cast<GetState>(dlsym(driver, "cuDevicePrimaryCtxGetState"));
    dlclose(driver);
    active.reserve(count);
    if (!get_state || cukeep_runtime_enter({0}) != CUKEEP_OK) return active;
    for (int device = 0; device < count; ++device) {
        unsigned flags;
        if (int is_active = 0; get_state(device, &flags, &is_active) == 0 && is_active) active.push_back(device);
    }
    cukeep_runtime_leave({0});
    return active;
}

void *allocate_on(void *stream, size_t size, int device) {
    return size == 0 ? nullptr : hooks::allocate(device, size, stream).pointer;
}

// The stream comes without its device, which is nearly always the memory's.
void declare_use(void *pointer, void *stream) {
    const std::optional<hooks::Facts> facts = hooks::find(pointer);
    if (!facts) return;
    const auto is_on = [&](int device) {
        try {
            hooks::use_on(pointer, device, stream);
        } catch (const cukeep::error &error) {
            switch (error.status()) {
            case CUKEEP_ERROR_INVALID_ARGUMENT: return false;
            // After these, the memory is never handed out again.
            case CUKEEP_ERROR_EXITING:
            case CUKEEP_ERROR_FORKED:
            case CUKEEP_ERROR_RUNTIME_DOWN: break;
            default: throw;
            }
        }
        return true;
    };
    if (is_on(facts->device)) return;
    for (int device : active_devices()) {
        if (device != facts->device && is_on(device)) return;
    }
    throw cukeep::error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep: the stream belongs to no device's primary context");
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
    return allocate_on(stream, size, device);
} catch (const cukeep::error &error) {
    if (error.status() != CUKEEP_ERROR_OUT_OF_MEMORY) throw;
    // PyTorch's own first words, by which programs tell this RuntimeError from others.
    throw std::runtime_error(std::string("CUDA out of memory. ") + error.what());
}

void cukeep_torch_free(void *pointer, size_t, int, void *) noexcept { hooks::release(pointer); }

void cukeep_torch_record_stream(void *pointer, void *stream) { declare_use(pointer, stream); }

void cukeep_torch_empty_cache() {
    for (int device : active_devices()) cukeep::check(cukeep_device_trim(device));
}

void *cukeep_hooks_malloc(void *stream, size_t size, int device) noexcept {
    void *pointer = nullptr;
    succeeds([&] { pointer = allocate_on(stream, size, device); });
    return pointer;
}

void cukeep_hooks_free(void *, void *pointer, int) noexcept { hooks::release(pointer); }

bool cukeep_hooks_use_on(void *pointer, void *stream) noexcept {
    return succeeds([&] { declare_use(pointer, stream); });
}

cukeep_status cukeep_hooks_failure(const char **message) noexcept {
    *message = failure.message;
    return failure.status;
}

uint64_t cukeep_hooks_claim_stream(void *pointer, void *stream) noexcept {
    const auto shared = hooks::stream_of(pointer, stream);
    return shared && !shared->is_claimed.exchange(true) ? shared->id.id() : 0;
}

bool cukeep_hooks_keep_owner(uint64_t stream, void *owner, uint64_t interpreter) noexcept {
    return succeeds([&] {
        const auto context = cukeep::make<cukeep_device_runtime>(cukeep::get<cukeep_get_device>(stream));
        const cukeep::handle keeper = hooks::keep_object(owner, {interpreter}, context);
        cukeep::check(cukeep_depend(stream, keeper.id()));
    });
}
