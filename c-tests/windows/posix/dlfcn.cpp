#include <dlfcn.h>
#include <windows.h>

#include <regex>
#include <string>

namespace {

std::string dll_for(std::string path) {
    static const char *const rules[][2] = {
        {R"(libcukeep\.so\.1$)", "cukeep.dll"},
        {R"(libcuda\.so\.1$)", "nvcuda.dll"},
        {R"(lib(cutensor|custatevec|cutensornet)\.so\.\d+$)", "$1.dll"},
        {R"(lib(\w+)\.so\.(\d+)$)", "$0164_$2.dll"},
        {R"(\.so$)", ".dll"},
        {"/", "\\"},
    };
    for (const auto &[pattern, replacement] : rules) path = std::regex_replace(path, std::regex(pattern), replacement);
    return path;
}

} // namespace

void *dlopen(const char *path, int flags) {
    HMODULE module = nullptr;
    if (!(flags & RTLD_NOLOAD)) return LoadLibraryA(dll_for(path).c_str());
    GetModuleHandleExA(0, dll_for(path).c_str(), &module);
    return module;
}

void *dlsym(void *library, const char *name) {
    return reinterpret_cast<void *>(GetProcAddress(static_cast<HMODULE>(library), name));
}

int dlclose(void *library) { return !FreeLibrary(static_cast<HMODULE>(library)); }

const char *dlerror() { return "LoadLibrary failed"; }
