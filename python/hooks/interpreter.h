// The little of CPython that the hooks need. It is looked up at run time, so they also work in a process without it.
#ifndef CUKEEP_HOOKS_INTERPRETER_H
#define CUKEEP_HOOKS_INTERPRETER_H

#include <cukeep.hpp>

namespace hooks {

// The calling thread's GIL, which can be given up for the rest of a scope.
class Gil {
public:
    Gil() = default;
    Gil(const Gil &) = delete;
    Gil &operator=(const Gil &) = delete;
    // In a daemon thread of an interpreter that is finalizing, taking it back never returns.
    ~Gil();

    // Does nothing if this thread does not hold it.
    void give_up() noexcept;

private:
    void *thread_state = nullptr;
};

// A handle in `scope` that takes over one reference to a Python object. It is no dependant of `interpreter`, whose
// shutdown therefore takes nothing that depends on the handle. After that shutdown the reference is never dropped.
cukeep::handle keep_object(void *object, cukeep_runtime interpreter, cukeep_runtime scope);

} // namespace hooks

#endif
