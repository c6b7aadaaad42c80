// A resource in a heap box, owned by a shared_ptr whose deleter releases it.
#include "peers.h"

void shared_ptr_adopt(void *native, void (*destructor)(void *), std::shared_ptr<const Box> *out) {
    *out = std::shared_ptr<const Box>(new Box{native, destructor}, [](const Box *box) {
        box->destructor(box->native);
        delete box;
    });
}

void shared_ptr_destroy(std::shared_ptr<const Box> *handle) { handle->reset(); }
