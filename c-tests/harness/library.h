// Shared libraries that a case loads and unloads itself.
#ifndef CUKEEP_TESTS_LIBRARY_H
#define CUKEEP_TESTS_LIBRARY_H

#include "harness.h"

// The library's own copy of a declared function, with that function's type.
#define SYMBOL(library, function) reinterpret_cast<decltype(&function)>(find_symbol(library, #function))

inline std::string cukeep_path() { return build_path("lib/libcukeep.so.1"); }

inline void *load(const std::string &path) {
    void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) harness::fail(__FILE__, __LINE__, dlerror());
    return library;
}

inline void *find_symbol(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol) harness::fail(__FILE__, __LINE__, std::string(name) + " was not found");
    return symbol;
}

inline bool is_loaded(const std::string &path) {
    void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library) dlclose(library);
    return library != nullptr;
}

#endif
