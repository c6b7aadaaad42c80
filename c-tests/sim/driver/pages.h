// The host memory behind allocations.
#pragma once

#include <cstdint>
#include <memory>

namespace cusim {

// Lazily committed pages. Once dropped they stay mapped, and are the next to be given out for their size.
std::shared_ptr<void> map_pages(size_t size);
// Whether the address lies in pages that map_pages has ever given out.
bool is_driver_address(uintptr_t address);

} // namespace cusim
