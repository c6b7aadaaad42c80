// What the peers' libraries export.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

struct Box {
    void *native;
    void (*destructor)(void *);
};

extern "C" {

void shared_ptr_adopt(void *native, void (*destructor)(void *), std::shared_ptr<const Box> *out);
void shared_ptr_destroy(std::shared_ptr<const Box> *handle);

uint64_t handle_map_insert(void *native);
int32_t handle_map_get(uint64_t handle, void **out);

// `kind` is "pool" or "binning".
void *rmm_create(const char *kind);
void *rmm_allocate(void *resource, size_t size, void *stream);
void rmm_free(void *resource, void *pointer, size_t size, void *stream);
}
