// cukeep for C++17: owners of ids, and exceptions for statuses. The contract and the functions are in cukeep.h.
//
//     cukeep::stream stream = cukeep::make<cukeep_stream_create>(CUKEEP_HOST, 0, 0);
//     cukeep::allocator memory = cukeep::make<cukeep_allocator_create>(CUKEEP_HOST);
//     cukeep::buffer buffer = cukeep::make<cukeep_buffer_create>(memory, 1024, stream);
//     void *data = cukeep::get<cukeep_buffer_data>(buffer);
//     cukeep::check(cukeep_stream_fill(stream, data, 0, 1024));
//     auto file = cukeep::adopt(std::tmpfile(), std::fclose); // file.native() is a FILE *
//
// Owners may die in any order, on any thread, and as statics or thread-locals. As with std::unique_ptr, one owner
// must not be changed while another thread uses it: give each thread a clone().
#ifndef CUKEEP_HPP
#define CUKEEP_HPP

#include "cukeep.h"

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cukeep {

// A failed call. what() is the text that cukeep_last_error() had.
class error : public std::runtime_error {
public:
    error(cukeep_status status, const char *message, std::int32_t vendor_code = 0)
        : std::runtime_error(message), status_(status), vendor_code_(vendor_code) {}

    cukeep_status status() const noexcept { return status_; }
    // The driver's or library's own code, or 0.
    std::int32_t vendor_code() const noexcept { return vendor_code_; }

private:
    cukeep_status status_;
    std::int32_t vendor_code_;
};

// Throws unless the status, which must be that of this thread's latest call, is CUKEEP_OK.
inline void check(cukeep_status status) {
    if (status != CUKEEP_OK) throw error(status, cukeep_last_error(), cukeep_last_vendor_code());
}

// Owns one id, or the null id, and destroys it. It can be passed wherever the C API takes an Id.
template <class Id> class owner {
public:
    constexpr owner() noexcept = default;
    // Takes over an id that the caller owned.
    constexpr explicit owner(Id owned) noexcept : id_(owned.id) {}
    owner(owner &&other) noexcept : owner(other.release()) {}
    ~owner() { reset(); }

    owner &operator=(owner &&other) noexcept {
        // The old id goes last, because its destructor may look at this owner.
        destroy(std::exchange(id_, other.release().id));
        return *this;
    }

    // Another owner of the same object. The clone of an empty owner is empty.
    [[nodiscard]] owner clone() const {
        Id copy{};
        if (id_ != 0) check(cukeep_clone(id_, &copy.id));
        return owner(copy);
    }

    // These three lend the id. id() is for the functions that take any kind, such as cukeep_depend.
    Id get() const noexcept { return Id{id_}; }
    operator Id() const noexcept { return get(); }
    std::uint64_t id() const noexcept { return id_; }

    explicit operator bool() const noexcept { return id_ != 0; }

    // These four leave the owner empty: by cukeep_destroy, cukeep_destroy_later or cukeep_drop, or by giving it away.
    void reset() noexcept { destroy(release().id); }
    void reset_later() noexcept { static_cast<void>(cukeep_destroy_later(release().id)); }
    void drop() noexcept { static_cast<void>(cukeep_drop(release().id)); }
    [[nodiscard]] Id release() noexcept { return Id{std::exchange(id_, std::uint64_t{0})}; }

private:
    // The test lets the compiler drop the call for an owner that was moved from.
    static void destroy(std::uint64_t old) noexcept {
        if (old != 0) static_cast<void>(cukeep_destroy(old));
    }

    std::uint64_t id_ = 0;
};

using allocator = owner<cukeep_allocator>;
using buffer = owner<cukeep_buffer>;
using event = owner<cukeep_event>;
using handle = owner<cukeep_handle>;
using hold = owner<cukeep_hold>;
using runtime = owner<cukeep_runtime>;
using stream = owner<cukeep_stream>;

// An Owner that ends in cukeep_drop, also when it is assigned to: for a member of an object that a collector frees, or
// that dies under Python's GIL. reset() still destroys, and so serves for a close().
template <class Owner> class dropping : public Owner {
public:
    constexpr dropping() noexcept = default;
    dropping(Owner &&other) noexcept : Owner(std::move(other)) {}
    dropping(dropping &&) noexcept = default;
    ~dropping() {
        if (*this) this->drop();
    }

    dropping &operator=(dropping other) noexcept {
        std::swap<Owner>(*this, other);
        return *this;
    }

    [[nodiscard]] dropping clone() const { return Owner::clone(); }
};

// cukeep_runtime_enter for one scope of one thread. It never throws, so that a destructor can use it:
//
//     if (const cukeep::try_enter inside{runtime}) cublasDestroy(mine);
class [[nodiscard]] try_enter {
public:
    // By default, the process.
    explicit try_enter(cukeep_runtime which = {}) noexcept : runtime_(which), status_(cukeep_runtime_enter(which)) {}
    try_enter(const try_enter &) = delete;
    try_enter &operator=(const try_enter &) = delete;
    ~try_enter() {
        if (*this) static_cast<void>(cukeep_runtime_leave(runtime_));
    }

    // Whether the runtime may be called. A temporary cannot be asked, since it would leave before that call.
    explicit operator bool() const & noexcept { return status_ == CUKEEP_OK; }
    explicit operator bool() const && = delete;
    cukeep_status status() const noexcept { return status_; }

private:
    cukeep_runtime runtime_;
    cukeep_status status_;
};

namespace detail {

template <class T, class = void> constexpr bool is_id = false;
template <class T> constexpr bool is_id<T, std::void_t<decltype(T::id)>> = sizeof(T) == sizeof(std::uint64_t);

template <class T, class = void> constexpr bool has_size = false;
template <class T> constexpr bool has_size<T, std::void_t<decltype(T::struct_size)>> = true;

template <class... Parameters> std::tuple<Parameters...> parameters_of(cukeep_status (*)(Parameters...));
template <auto Function> using parameters = decltype(parameters_of(Function));
template <auto Function> using inputs = std::make_index_sequence<std::tuple_size_v<parameters<Function>> - 1>;

// Has the parameters of Function but for the last, so that arguments convert as they would in a direct call.
template <auto Function, bool Owns, class = inputs<Function>> struct call;
template <auto Function, bool Owns, std::size_t... Input> struct call<Function, Owns, std::index_sequence<Input...>> {
    using output = std::remove_pointer_t<std::tuple_element_t<sizeof...(Input), parameters<Function>>>;
    using result = std::conditional_t<Owns, owner<output>, output>;
    static_assert(Owns == is_id<output>, "cukeep::make is for functions that output an id, cukeep::get for others");

    [[nodiscard]] result operator()(std::tuple_element_t<Input, parameters<Function>>... arguments) const {
        output out{};
        if constexpr (has_size<output>) out.struct_size = sizeof out;
        check(Function(arguments..., &out));
        return result(out);
    }
};

// Many handles are integers: a cufftHandle, a CUtexObject, a file descriptor.
template <class T>
constexpr bool is_native = (std::is_pointer_v<T> || std::is_integral_v<T> || std::is_enum_v<T>) &&
                           sizeof(T) <= sizeof(void *);

template <class Native, class Destructor>
using if_adoptable = std::enable_if_t<is_native<Native> && std::is_invocable_v<Destructor &, Native>>;

template <class Destructor> constexpr bool may_be_null = std::is_scalar_v<Destructor>;
template <class Signature> constexpr bool may_be_null<std::function<Signature>> = true;

template <class Native> void *to_pointer(Native native) noexcept {
    if constexpr (std::is_pointer_v<Native>) return reinterpret_cast<void *>(reinterpret_cast<std::uintptr_t>(native));
    else return reinterpret_cast<void *>(static_cast<std::uintptr_t>(native));
}

template <class Native> Native from_pointer(void *pointer) noexcept {
    if constexpr (std::is_pointer_v<Native>) return reinterpret_cast<Native>(pointer);
    else return static_cast<Native>(reinterpret_cast<std::uintptr_t>(pointer));
}

template <class Destructor> void discard(void *destructor) { delete static_cast<Destructor *>(destructor); }

template <class Native, class Destructor> std::int32_t run_destructor(void *native, void *destructor) {
    std::int32_t code = 0;
    try {
        static_cast<void>(std::invoke(*static_cast<Destructor *>(destructor), from_pointer<Native>(native)));
    } catch (...) {
        // What is no C++ exception is the end of the thread, which would abort if it were stopped here.
        if (!std::current_exception()) throw;
        code = -1;
    }
    discard<Destructor>(destructor);
    return code;
}

} // namespace detail

// make<f>(arguments...) calls a C function whose last parameter outputs an id, and returns its owner or throws.
template <auto Function> constexpr detail::call<Function, true> make{};

// get<f>(arguments...) does the same for any other output, and returns it. It fills in a struct_size.
template <auto Function> constexpr detail::call<Function, false> get{};

// A handle that knows the type of its native pointer.
template <class Native> class adopted : public handle {
public:
    constexpr adopted() noexcept = default;

    // As cukeep::adopt, which spares you the type.
    template <class Destructor, class = detail::if_adoptable<Native, Destructor>>
    adopted(Native owned, Destructor destructor, cukeep_runtime inside = {}, std::uint32_t policy = 0) {
        if constexpr (detail::may_be_null<Destructor>) {
            if (!destructor) throw error(CUKEEP_ERROR_INVALID_ARGUMENT, "cukeep::adopt: the destructor is null");
        }
        auto kept = std::make_unique<Destructor>(std::move(destructor));
        const auto run = detail::run_destructor<Native, Destructor>;
        handle::operator=(make<cukeep_handle_adopt_with>(inside, detail::to_pointer(owned), run, kept.get(), policy));
        destructor_ = {id(), kept.release(), detail::discard<Destructor>};
    }

    adopted(adopted &&) noexcept = default;
    adopted &operator=(adopted &&other) noexcept {
        destructor_ = other.destructor_;
        handle::operator=(std::move(other));
        return *this;
    }

    [[nodiscard]] adopted clone() const {
        adopted copy;
        copy.handle::operator=(handle::clone());
        if (id() == destructor_.id) copy.destructor_ = {copy.id(), destructor_.callable, destructor_.discard};
        return copy;
    }

    // Throws if the owner is empty, or its runtime is known to be down.
    Native native() const { return detail::from_pointer<Native>(cukeep::get<cukeep_handle_native>(*this)); }

    // cukeep_handle_detach: empties the owner, and discards the destructor uncalled. If it throws, nothing changes.
    [[nodiscard]] Native detach() {
        const Native given = detail::from_pointer<Native>(cukeep::get<cukeep_handle_detach>(*this));
        if (release().id == destructor_.id) destructor_.discard(destructor_.callable);
        return given;
    }

private:
    // It belongs to the handle that `id` names, which is this owner's unless that was changed through its base.
    struct {
        std::uint64_t id = 0;
        void *callable = nullptr;
        void (*discard)(void *) = nullptr;
    } destructor_;
};

// Takes ownership of a pointer or an integer, unless it throws. `destructor` is anything that can be called with it,
// and is kept until then. Its result is ignored. If it throws, the release counts as failed, with the code -1. `policy`
// is 0 or one of CUKEEP_RELEASE_*.
//
// The callable and its captures leak if the handle is abandoned, or is detached by the C function. The module that
// calls adopt stays loaded, but not a library that you opened with dlopen to find the destructor.
template <class Native, class Destructor, class = detail::if_adoptable<Native, Destructor>>
[[nodiscard]] adopted<Native> adopt(Native native, Destructor destructor, cukeep_runtime inside = {},
                                    std::uint32_t policy = 0) {
    return {native, std::move(destructor), inside, policy};
}

template <class Native, class Destructor, class = detail::if_adoptable<Native, Destructor>>
[[nodiscard]] adopted<Native> adopt(Native native, Destructor destructor, std::uint32_t policy) {
    return {native, std::move(destructor), cukeep_runtime{}, policy};
}

} // namespace cukeep

#endif
