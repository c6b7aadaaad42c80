#ifndef CUKEEP_TESTS_PATHS_H
#define CUKEEP_TESTS_PATHS_H

#include "fake_runtime.h"
#include "library.h"
#include "plugin.h"

inline std::string fake_runtime_path() { return build_path("test-libraries/libfake_runtime.so"); }
inline std::string plugin_path() { return build_path("test-libraries/libplugin.so"); }

#endif
