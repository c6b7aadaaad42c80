/* What the cases need in native code. */

#include <stdatomic.h>
#include <stdint.h>

static atomic_int count;
static void *pointers[64];

/* A destructor that notes its pointer. */
void note(void *pointer) { pointers[atomic_fetch_add(&count, 1) % 64] = pointer; }
int noted_count(void) { return atomic_load(&count); }
void *noted(int index) { return pointers[index]; }

static void (*later_function)(void *);
static void *later_argument;

/* call_later takes no argument, so Py_AtExit can run it once the interpreter is gone. */
void set_later(void (*function)(void *), void *argument) { later_function = function, later_argument = argument; }
void call_later(void) { later_function(later_argument); }

/* Destructors of other shapes, which note each argument. The first fails for an odd pointer. */
int note_status(void *pointer) { return note(pointer), (int)((uintptr_t)pointer % 2 * 7); }
int note_by_address(void **pointer) { return note(*pointer), *pointer = 0, 0; }
int note_both(void *first, void *second) { return note(first), note(second), 0; }

/* Calls back between two uses of its pointer. */
void note_around(void *pointer, void (*between)(void)) { note(pointer), between(), note(pointer); }
