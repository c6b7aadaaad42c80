// Modules of PTX text, read just far enough to tell a kernel that traps from one that does nothing.
#include "capture.h"

#include <cstring>
#include <set>

using namespace cusim;

namespace {

struct Module;

struct Kernel {
    const Module *module;
    bool traps;
};

// A CUfunction is the address of one of these.
std::set<const Kernel *> &live_kernels = *new std::set<const Kernel *>;

struct Module : Object {
    static constexpr int KIND = CUSIM_MODULE;
    void retired() override {
        for (const auto &[name, kernel] : kernels) live_kernels.erase(&kernel);
    }
    std::map<std::string, Kernel> kernels;
};

// A kernel's text is taken to reach from its ".entry" to the next.
void read_kernels(Module &module, std::string_view ptx) {
    const std::string_view entry = ".entry";
    for (size_t at = ptx.find(entry); at != ptx.npos;) {
        size_t next = ptx.find(entry, at + 1);
        std::string_view text = ptx.substr(at, next - at).substr(entry.size());
        text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
        Kernel &kernel = module.kernels[std::string(text.substr(0, text.find_first_of(" \t\r\n({")))];
        kernel = {&module, text.find("trap;") != text.npos};
        live_kernels.insert(&kernel);
        at = next;
    }
}

} // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    return call(__func__, [&] {
        Context &context = current_context();
        require(image);
        const char *ptx = static_cast<const char *>(image);
        require(strstr(ptx, ".version") && strstr(ptx, ".target"), CUDA_ERROR_INVALID_IMAGE);
        unsafe_during_capture();
        read_kernels(*create<Module>(out, &context), ptx);
    });
}

CUresult cuModuleUnload(CUmodule handle) {
    return call(__func__, [&] {
        auto module = find<Module>(handle);
        unsafe_during_capture();
        destroy(*module);
    });
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule handle, const char *name) {
    return call(__func__, [&] {
        require(name);
        auto &kernels = find<Module>(handle)->kernels;
        auto found = kernels.find(name);
        require(found != kernels.end(), CUDA_ERROR_NOT_FOUND);
        put(out, reinterpret_cast<CUfunction>(&found->second));
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream handle, void **, void **) {
    return call(__func__, [&] {
        auto found = live_kernels.find(reinterpret_cast<const Kernel *>(function));
        if (found == live_kernels.end()) {
            violation("dead-handle", hex(address_of(function)) + " is no live function", CUDA_ERROR_INVALID_HANDLE);
        }
        const Kernel &kernel = **found;
        require_own_context(*kernel.module);
        auto stream = find_stream(handle);
        require(stream->owner == kernel.module->owner, CUDA_ERROR_INVALID_HANDLE);
        require(grid_x && grid_y && grid_z && block_x && block_y && block_z);
        Work work;
        if (kernel.traps) work.on_device = [](Context &context) { context.fault = CUDA_ERROR_LAUNCH_FAILED; };
        submit(*stream, std::move(work));
    });
}

} // extern "C"
