// A stray second copy of the library is given the first one's ids.
#include "library.h"
#include "objects.h"

#include <filesystem>

// Each copy draws its tag at random, so one in a great many shares ours. Two of three do not.
CASE(a_copy_refuses_the_ids_of_another) {
    int ours, theirs, refusing = 0;
    const auto release = +[](void *) { note('!'); };
    const cukeep_handle own = GET(cukeep_handle_adopt, PROCESS, &ours, release, 0);
    for (const char *name : {"./first.so", "./second.so", "./third.so"}) {
        std::filesystem::copy_file(cukeep_path(), name);
        void *copy = load(name);
        CHECK(SYMBOL(copy, cukeep_destroy) != cukeep_destroy);
        const cukeep_handle foreign = GET(SYMBOL(copy, cukeep_handle_adopt), PROCESS, &theirs, release, 0);
        if (foreign.id == own.id) continue;
        ++refusing;
        CHECK_REFUSED(CUKEEP_ERROR_INVALID_ID, SYMBOL(copy, cukeep_handle_native), own);
        CHECK_STATUS(SYMBOL(copy, cukeep_handle_destroy)(own), CUKEEP_ERROR_INVALID_ID);
        CHECK_STATUS(cukeep_destroy(foreign.id), CUKEEP_ERROR_INVALID_ID);
        CHECK_EQ(GET(SYMBOL(copy, cukeep_handle_native), foreign), &theirs);
    }
    CHECK(refusing >= 2);
    CHECK_EQ(GET(cukeep_handle_native, own), &ours);
    CHECK_EQ(notes(), "");
}
