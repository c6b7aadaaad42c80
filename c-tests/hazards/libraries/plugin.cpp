#include "plugin.h"

#pragma weak program_on_plugin_load

namespace {

struct Static {
    void (*destructor)() = nullptr;

    Static() {
        if (program_on_plugin_load) program_on_plugin_load([](void *counter) { ++*static_cast<int *>(counter); });
    }
    ~Static() {
        if (destructor) destructor();
    }
} the_static;

} // namespace

void plugin_set_static_destructor(void (*function)()) { the_static.destructor = function; }
