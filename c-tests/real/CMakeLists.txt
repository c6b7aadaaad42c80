# Hazards against real runtimes, which are loaded with dlopen.
