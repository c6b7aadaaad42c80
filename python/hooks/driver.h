// The few functions of the CUDA driver that cukeep's API does not cover.
#ifndef CUKEEP_HOOKS_DRIVER_H
#define CUKEEP_HOOKS_DRIVER_H

#include <dlfcn.h>

namespace hooks {

// Null if the driver has not been loaded, or lacks the function.
template <class... Parameters> auto driver_function(const char *name) {
    void *const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *const function = driver ? dlsym(driver, name) : nullptr;
    if (driver) dlclose(driver);
    return reinterpret_cast<int (*)(Parameters...)>(function);
}

} // namespace hooks

#endif
