// Adopting a pointer with any destructor, taking it back, dropping it, and guarding a call of one's own.
#include <cukeep.hpp>

#include <cstdio>
#include <string>

int main() {
    auto file = cukeep::adopt(std::tmpfile(), std::fclose);
    std::fputs("native() is a FILE *", file.native());
    std::fclose(file.detach()); // the pointer is ours again

    const cukeep::runtime plugin = cukeep::make<cukeep_runtime_create>("plugin", 0);
    const auto give_back = [pool = std::string("tickets")](int ticket) {
        std::printf("%d goes back to the %s\n", ticket, pool.c_str());
    };
    {
        const cukeep::dropping<cukeep::adopted<int>> ticket = cukeep::adopt(7, give_back, plugin);
    } // only queues the release
    cukeep::check(cukeep_flush());

    if (const cukeep::try_enter inside{plugin}) std::puts("the plugin cannot be shut down during this call");
}
