// The worker's own calls to a CUDA driver: the null one, or the machine's.
#pragma once

#include "worker.h"

class Driver {
  public:
    void *const library;

    // Global, because RMM takes the CUDA runtime's functions from the null driver.
    explicit Driver(const std::string &path) : library(load(path, RTLD_GLOBAL)) {}

    template <class... Arguments> auto function(const char *name) const {
        void *address = nullptr;
        int found;
        auto get = find<int (*)(const char *, void **, int, uint64_t, int *)>(library, "cuGetProcAddress_v2");
        check(get(name, &address, 12000, 0, &found) == 0 && address, name);
        return reinterpret_cast<int (*)(Arguments...)>(address);
    }

    template <class... Arguments> void call(const char *name, Arguments... arguments) const {
        check(function<Arguments...>(name)(arguments...) == 0, name);
    }

    int first_device() const {
        int device;
        call("cuInit", 0u);
        call("cuDeviceGet", &device, 0);
        return device;
    }

    // Makes the first device current on this thread, as it is in a program that launches kernels.
    void enter() const {
        void *context;
        call("cuDevicePrimaryCtxRetain", &context, first_device());
        call("cuCtxPushCurrent", context);
    }

    void *create_stream() const {
        void *stream;
        call("cuStreamCreateWithPriority", &stream, 0u, 0);
        return stream;
    }
};
