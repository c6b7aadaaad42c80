// Makes one mistake with the real SQLite: demo_hazards LIBRARY HAZARD with|without. With no arguments, lists them.
//
// Each hazard is written once, and only Resource knows whether cukeep is in use. A run that survives prints what it
// observed, and exits with 1 if that is damage.
#include <cukeep.hpp>

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <string>

namespace {

const char *library_path;
void *library;
bool with_cukeep;

// For failures that are no part of a hazard.
void require(bool condition, const std::string &what) {
    if (condition) return;
    std::cerr << "could not " << what << '\n';
    _exit(2);
}

void *symbol(const char *name) {
    void *address = dlsym(library, name);
    require(address, std::string("find ") + name);
    return address;
}

// SQLite's header is not needed: the types of the arguments give the signature.
template <class Result = int, class... Arguments> Result sqlite(const char *function, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(symbol(function))(arguments...);
}

// What a careless binding keeps of an object. It can be copied, and destroyed any number of times.
struct Resource {
    void *native;
    cukeep_destructor destructor;
    cukeep_handle handle{};

    Resource(void *object, const char *destructor_name, const Resource *parent = nullptr)
        : native(object), destructor(reinterpret_cast<cukeep_destructor>(symbol(destructor_name))) {
        if (!with_cukeep) return;
        cukeep::check(cukeep_handle_adopt({}, native, destructor, 0, &handle));
        if (parent) cukeep::check(cukeep_depend(handle.id, parent->handle.id));
    }

    // Returns what there is to say about it.
    std::string destroy() const {
        if (with_cukeep) return cukeep_status_name(cukeep_handle_destroy(handle));
        destructor(native);
        return "no status";
    }
};

Resource connect(const char *file = ":memory:") {
    void *native = nullptr;
    require(sqlite("sqlite3_open", file, &native) == 0, "open a database");
    return {native, "sqlite3_close"};
}

Resource prepare(const Resource &connection, const char *sql) {
    void *native = nullptr;
    require(sqlite("sqlite3_prepare_v2", connection.native, sql, -1, &native, nullptr) == 0, sql);
    return {native, "sqlite3_finalize", &connection};
}

int execute(const Resource &connection, const char *sql) {
    return sqlite("sqlite3_exec", connection.native, sql, nullptr, nullptr, nullptr);
}

// Marks the end of the set-up, so that an earlier crash is not taken for the hazard.
void hazard_ahead() { std::cerr << "hazard ahead\n"; }

int report(bool unharmed, const std::string &observed) {
    std::cout << observed << '\n';
    return unharmed ? 0 : 1;
}

int report_leak(const std::string &before = "") {
    const auto bytes = sqlite<std::int64_t>("sqlite3_memory_used");
    return report(bytes == 0, before + std::to_string(bytes) + " bytes leaked");
}

int finalize_twice() {
    const Resource connection = connect();
    const Resource statement = prepare(connection, "SELECT 42");
    statement.destroy();
    hazard_ahead();
    const std::string second = statement.destroy();
    connection.destroy();
    return report_leak(second + ", ");
}

int close_after_unload() {
    const Resource connection = connect();
    require(dlclose(library) == 0, "unload SQLite");
    hazard_ahead();
    connection.destroy();
    library = dlopen(library_path, RTLD_NOW | RTLD_NOLOAD);
    return library ? report_leak("still loaded, ") : report(false, "unloaded with the connection open");
}

int close_before_statement() {
    const Resource connection = connect();
    const Resource statement = prepare(connection, "SELECT 42");
    hazard_ahead();
    connection.destroy();
    statement.destroy();
    return report_leak();
}

int close_in_forked_child() {
    const Resource connection = connect("demo.db");
    require(execute(connection, "CREATE TABLE t(x); BEGIN; INSERT INTO t VALUES (42)") == 0, "begin a transaction");
    hazard_ahead();
    const pid_t child = fork();
    if (child == 0) {
        connection.destroy();
        std::exit(0);
    }
    int ending = -1;
    require(child > 0 && waitpid(child, &ending, 0) == child && ending == 0, "run a child to its end");
    const int status = execute(connection, "COMMIT");
    const std::string message = sqlite<const char *>("sqlite3_errstr", status);
    connection.destroy();
    return report(status == 0, status == 0 ? "the parent commits" : "the parent's commit: " + message);
}

const struct {
    const char *name, *description;
    int (*run)();
} hazards[] = {
    {"twice", "Finalize a statement twice", finalize_twice},
    {"unload", "Unload SQLite, then close", close_after_unload},
    {"order", "Close before finalizing", close_before_statement},
    {"fork", "Close in a forked child", close_in_forked_child},
};

void load_sqlite() {
    library = dlopen(library_path, RTLD_NOW);
    require(library, std::string("load ") + library_path);
    // Whatever SQLite was built with, it is to count its memory and take all of it from malloc.
    constexpr int memory_statistics = 9, lookaside = 13;
    const auto configure = reinterpret_cast<int (*)(int, ...)>(symbol("sqlite3_config"));
    require(configure(memory_statistics, 1) == 0 && configure(lookaside, 0, 0) == 0, "configure SQLite");
}

} // namespace

int main(int argc, char **argv) try {
    if (argc == 1) {
        for (const auto &hazard : hazards) std::cout << hazard.name << '\t' << hazard.description << '\n';
        return 0;
    }
    require(argc == 4, "read the arguments: LIBRARY HAZARD with|without");
    const rlimit no_core_dumps{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_dumps);
    library_path = argv[1];
    with_cukeep = std::string(argv[3]) == "with";
    load_sqlite();
    for (const auto &hazard : hazards) {
        if (std::string(argv[2]) == hazard.name) return hazard.run();
    }
    require(false, std::string("find the hazard ") + argv[2]);
} catch (const cukeep::error &error) {
    require(false, std::string("set up: ") + error.what());
}
