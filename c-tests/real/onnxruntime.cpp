// Two ways to crash the real ONNX Runtime 1.20.1 through its C API, each with and without cukeep.
#include "harness.h"

namespace {

// Places in the OrtApi table of functions, which only grows. The wheel has no header.
enum Slot {
    GetErrorMessage = 2,
    CreateEnv = 3,
    CreateSession = 7,
    CreateSessionOptions = 10,
    ReleaseEnv = 92,
    ReleaseSession = 95,
    ReleaseSessionOptions = 100,
};

void *const *load_api() {
    void *library = dlopen(WHEEL "/capi/libonnxruntime.so.1.20.1", RTLD_NOW);
    if (!library) harness::fail(__FILE__, __LINE__, std::string(dlerror()) + "; scripts/test installs it");
    struct ApiBase {
        void *const *(*get_api)(uint32_t version);
        const char *(*get_version)();
    };
    const ApiBase *base = reinterpret_cast<const ApiBase *(*)()>(dlsym(library, "OrtGetApiBase"))();
    CHECK_EQ(std::string(base->get_version()), "1.20.1");
    return base->get_api(20);
}

template <class Function> Function api(Slot slot) {
    static void *const *const table = load_api();
    return reinterpret_cast<Function>(table[slot]);
}

cukeep_destructor destructor(Slot slot) { return api<cukeep_destructor>(slot); }

template <class... Arguments> void *create(Slot slot, Arguments... arguments) {
    void *created = nullptr;
    if (void *status = api<void *(*)(Arguments..., void **)>(slot)(arguments..., &created)) {
        harness::fail(__FILE__, __LINE__, api<const char *(*)(void *)>(GetErrorMessage)(status));
    }
    return created;
}

void *create_env() {
    constexpr int log_only_errors = 3;
    return create(CreateEnv, log_only_errors, "cukeep");
}

void *create_session(void *environment) {
    void *options = create(CreateSessionOptions);
    void *session = create(CreateSession, environment, WHEEL "/datasets/sigmoid.onnx", options);
    destructor(ReleaseSessionOptions)(options);
    return session;
}

cukeep_handle adopt(void *native, Slot release) {
    cukeep_handle handle;
    CHECK_OK(cukeep_handle_adopt({}, native, destructor(release), 0, &handle));
    return handle;
}

// Both sides overwrite what they free, so that a use after free does not depend on luck.
Option setting() {
    return {env("ORT_DISABLE_TELEMETRY", "1").text + env("MALLOC_PERTURB_", "165").text +
            env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0").text};
}

// Constructed before the runtime is loaded, and so destroyed after the runtime's own statics.
struct Global {
    std::function<void()> on_destruction = [] {};
    ~Global() { on_destruction(); }
} global;

} // namespace

CASE(env_in_a_static_destructor, setting()) {
    global.on_destruction = [environment = adopt(create_env(), ReleaseEnv)] {
        CHECK(cukeep_is_exiting());
        CHECK_OK(cukeep_handle_destroy(environment));
    };
}

CASE(env_in_a_static_destructor_without_cukeep, setting(), twin(SIGSEGV)) {
    global.on_destruction = [environment = create_env()] {
        hazard_ahead();
        destructor(ReleaseEnv)(environment);
    };
}

CASE(session_released_twice, setting()) {
    void *native = create_env();
    const cukeep_handle environment = adopt(native, ReleaseEnv);
    const cukeep_handle session = adopt(create_session(native), ReleaseSession);
    CHECK_OK(cukeep_handle_destroy(session));
    CHECK_STATUS(cukeep_handle_destroy(session), CUKEEP_ERROR_STALE);
    CHECK_EQ(counters().released, 1);
    CHECK_OK(cukeep_handle_destroy(environment));
    CHECK_EQ(counters().live, 0);
}

CASE(session_released_twice_without_cukeep, setting(), twin(SIGSEGV)) {
    void *session = create_session(create_env());
    destructor(ReleaseSession)(session);
    hazard_ahead();
    destructor(ReleaseSession)(session);
}
