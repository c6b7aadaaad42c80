// A library that depends on no other, and that calls back into the program as it is loaded and as its static is
// destroyed.
#ifndef CUKEEP_TESTS_PLUGIN_H
#define CUKEEP_TESTS_PLUGIN_H

extern "C" {

// The plugin's constructor calls this, if the program exports it. `increment` lies in the plugin and takes an int.
void program_on_plugin_load(void (*increment)(void *counter));
// Gives the plugin's static a function to call in its destructor.
void plugin_set_static_destructor(void (*function)());
}

#endif
