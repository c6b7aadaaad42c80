// The table of all that a caller can create and leak, by handle or address.
#pragma once

#include "call.h"

#include <memory>

namespace cusim {

struct Context;

struct Object {
    virtual ~Object() = default;
    // Runs when it leaves the table, by its destroy or by a reset.
    virtual void retired() {}
    virtual std::string describe() const;

    int kind = 0;
    uintptr_t address = 0;
    Context *owner = nullptr; // whose reset destroys it, if anyone's
    bool alive = true;
    bool listed = true;       // false for what the caller need not destroy
    uintptr_t numbering = 0;  // of its handle; 0 for memory
};

extern std::map<uintptr_t, std::shared_ptr<Object>> &objects;

inline uintptr_t address_of(const void *pointer) { return reinterpret_cast<uintptr_t>(pointer); }
template <class Pointer = void *> Pointer pointer_to(uintptr_t address) { return reinterpret_cast<Pointer>(address); }

enum class Handles { pointers, integers };

// Enters an object under the handle of its kind that was freed last. Nothing lies at such an address.
void publish(const std::shared_ptr<Object> &object, int kind, Context *owner, Handles handles = Handles::pointers);

template <class T, class Handle> std::shared_ptr<T> create(Handle *out, Context *owner) {
    require(out);
    auto object = std::make_shared<T>();
    publish(object, T::KIND, owner);
    *out = pointer_to<Handle>(object->address);
    return object;
}

// The live object, or null.
std::shared_ptr<Object> lookup(int kind, uintptr_t address);
// The live object, or a violation.
std::shared_ptr<Object> find_object(int kind, const void *handle);

template <class T> std::shared_ptr<T> find(const void *handle) {
    return std::static_pointer_cast<T>(find_object(T::KIND, handle));
}

void retire(Object &object);
void retire_all_of(const Context &owner);

// A violation unless the object's context is current.
void require_own_context(const Object &object);
// Retires an object of a context. After a fault the object still goes, and the call returns the fault.
void destroy(Object &object);

} // namespace cusim
