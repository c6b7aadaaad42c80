#include "stack.h"

#include "modules.h"

#include <unwind.h>

/* The frame above __cxa_finalize may have no unwind table, so that a walk never reaches exit or dlclose. */
static const char *const names[] = {"exit", "dlclose", "__cxa_finalize", "__call_tls_dtors"};
#define COUNT (sizeof names / sizeof *names)

/* 0 until they are found. */
static _Atomic uintptr_t addresses[COUNT];

static bool note_addresses(const struct shim_module *module, void *unused) {
    (void)unused;
    for (size_t index = 0; index < COUNT; ++index) {
        if (!addresses[index]) addresses[index] = shim_module_function(module, names[index], NULL);
    }
    return true;
}

void shim_find_destructor_frames(void) { shim_visit_modules(note_addresses, NULL); }

static _Unwind_Reason_Code check_frame(struct _Unwind_Context *frame, void *found) {
    const uintptr_t function = _Unwind_GetRegionStart(frame);
    for (size_t index = 0; function && index < COUNT; ++index) {
        if (function != addresses[index]) continue;
        *(bool *)found = true;
        return _URC_END_OF_STACK;
    }
    return _URC_NO_REASON;
}

bool shim_is_in_destructor(void) {
    bool found = false;
    _Unwind_Backtrace(check_frame, &found);
    return found;
}
