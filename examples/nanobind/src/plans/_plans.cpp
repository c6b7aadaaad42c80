// A nanobind class around a native object whose destroy blocks, and so must not run under the GIL.
#include <cukeep.hpp>
#include <nanobind/nanobind.h>

#include <atomic>

namespace nb = nanobind;

// ---- Stands for a vendor's library. Like cublasDestroy, its destroy waits for the work on a stream. ----

struct plan {
    int size;
};

static std::atomic<int> plan_count{0};

static plan *plan_create(int size) {
    ++plan_count;
    return new plan{size};
}

static int plan_destroy(plan *native, cukeep_stream stream) {
    const cukeep_status status = cukeep_stream_synchronize(stream);
    delete native;
    --plan_count;
    return status;
}

// ---- The binding ----

class Plan {
public:
    // `stream` is a cukeep.Stream. This module and that package share one table of ids.
    Plan(int size, nb::handle stream) {
        const auto id = nb::cast<std::uint64_t>(stream.attr("id"));
        cukeep::stream mine(cukeep_stream{cukeep::get<cukeep_clone>(id)});
        const cukeep_stream borrowed{id};
        plan *native = plan_create(size);
        try {
            handle_ = cukeep::adopt(native, [on = std::move(mine)](plan *dead) { return plan_destroy(dead, on); });
        } catch (...) {
            plan_destroy(native, borrowed); // the pointer is still ours
            throw;
        }
    }

    // After close() it throws, which nanobind turns into a RuntimeError.
    int size() const { return handle_.native()->size; }

    void close() {
        cukeep::handle closing = std::move(handle_); // under the GIL, since other threads can reach the member
        const nb::gil_scoped_release others_may_run;
        closing.reset();
    }

private:
    // Python frees a Plan with the GIL held. A drop leaves the destroy to a helper thread.
    cukeep::dropping<cukeep::adopted<plan *>> handle_;
};

NB_MODULE(_plans, module) {
    nb::class_<Plan>(module, "Plan")
        .def(nb::init<int, nb::handle>(), nb::arg("size"), nb::arg("stream"))
        .def_prop_ro("size", &Plan::size)
        .def("close", &Plan::close);
    module.def("count", [] { return plan_count.load(); });
}
