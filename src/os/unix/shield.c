/* The frame between cukeep and a foreign callback.
 *
 * A callback can end its thread by a forced unwind: pthread_exit, which is how Python stops a daemon thread that asks
 * for the GIL during finalization. Rust aborts the process if that unwind reaches catch_unwind, so it stops here. */

#include <pthread.h>
#include <unistd.h>

struct rescue {
    void (*stranded)(void);
};

static void park(void *rescue)
{
    ((struct rescue *)rescue)->stranded();
    for (;;)
        pause();
}

__attribute__((visibility("hidden"))) void cukeep_shield(void (*call)(void *), void *data, void (*stranded)(void))
{
    struct rescue rescue = {stranded};
    pthread_cleanup_push(park, &rescue);
    call(data);
    pthread_cleanup_pop(0);
}
