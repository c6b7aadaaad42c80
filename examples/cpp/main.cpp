// A global pool, a buffer that outlives its stream's owner and is shared with a thread, and an error.
#include <cukeep.hpp>

#include <iostream>
#include <thread>

constexpr int device = CUKEEP_HOST; // or a CUDA ordinal

// A static owner is safe, whichever runtime has been torn down by the time its destructor runs.
static const cukeep::allocator pool =
    cukeep::make<cukeep_allocator_create_pool>(cukeep::make<cukeep_allocator_create>(device), 0, 1 << 20);

static cukeep::buffer filled(std::size_t size, std::uint8_t value) {
    cukeep::stream stream = cukeep::make<cukeep_stream_create>(device, 0, 0);
    cukeep::buffer buffer = cukeep::make<cukeep_buffer_create>(pool, size, stream);
    cukeep::check(cukeep_stream_fill(stream, cukeep::get<cukeep_buffer_data>(buffer), value, size));
    cukeep::check(cukeep_stream_synchronize(stream));
    return buffer; // which keeps the stream alive
}

int main() {
    cukeep::buffer buffer = filled(1024, 42);
    std::thread reader([mine = buffer.clone()] {
        const auto *bytes = static_cast<unsigned char *>(cukeep::get<cukeep_buffer_data>(mine));
        std::cout << "the clone reads " << int{bytes[1023]} << '\n';
    });
    buffer.reset(); // the memory goes back when the last owner dies, on either thread
    reader.join();

    try {
        filled(2 << 20, 0);
    } catch (const cukeep::error &error) {
        std::cout << "more than the pool's maximum gives " << cukeep_status_name(error.status()) << '\n';
    }
}
