// agrees<Ours, Theirs>: whether a type of ours is passed, and points to the same things, as one in NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Stands for a pointer that we never look through.
struct Opaque;

template <class Ours, class Theirs> struct Agrees {
    template <class T> static constexpr size_t integer_size() {
        if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) return sizeof(T);
        else return 0;
    }
    static constexpr bool value =
        std::is_same_v<Ours, Theirs> || (integer_size<Ours>() && integer_size<Ours>() == integer_size<Theirs>());
};

template <class Ours, class Theirs>
constexpr bool agrees = Agrees<std::remove_cv_t<Ours>, std::remove_cv_t<Theirs>>::value;

template <class Ours, class Theirs> struct Agrees<Ours *, Theirs *> {
    static constexpr bool value = std::is_same_v<Ours, Opaque> || agrees<Ours, Theirs>;
};

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
struct Agrees<OurResult(Ours...), TheirResult(Theirs...)> {
    static constexpr bool compare() {
        if constexpr (sizeof...(Ours) != sizeof...(Theirs)) return false;
        else return agrees<OurResult, TheirResult> && (agrees<Ours, Theirs> && ...);
    }
    static constexpr bool value = compare();
};
