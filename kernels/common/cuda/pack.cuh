// A pack on the GPU is a few registers of one thread. See common/pack.h.
#pragma once

#include <cstring>
#include <numbers>

#include "common/cuda/ptx.cuh"
#include "common/target.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class To, class From>
ELMAN_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// kRough allows approximations that are as good as a 16-bit type.
template <class R, int N, bool kRough>
struct Pack {
  using Real = R;
  static constexpr int kWidth = N;

  R lanes[N];

  Pack() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): constants mix with packs
  ELMAN_DEVICE Pack(R x) : Pack(each([&](int) { return x; })) {}

  template <class Function>
  ELMAN_DEVICE static Pack each(const Function& lane) {
    Pack pack;
    ELMAN_UNROLL
    for (int i = 0; i < N; ++i) pack.lanes[i] = lane(i);
    return pack;
  }

  ELMAN_DEVICE R operator[](int i) const { return lanes[i]; }

  // clang-format off
  ELMAN_DEVICE friend Pack operator+(Pack a, Pack b) { return each([&](int i) { return a[i] + b[i]; }); }
  ELMAN_DEVICE friend Pack operator-(Pack a, Pack b) { return each([&](int i) { return a[i] - b[i]; }); }
  ELMAN_DEVICE friend Pack operator*(Pack a, Pack b) { return each([&](int i) { return a[i] * b[i]; }); }
  ELMAN_DEVICE friend Pack operator-(Pack a) { return each([&](int i) { return -a[i]; }); }
  ELMAN_DEVICE friend Pack abs(Pack a) { return each([&](int i) { return std::abs(a[i]); }); }
  ELMAN_DEVICE friend Pack reciprocal(Pack a) { return each([&](int i) { return reciprocal_of(a[i]); }); }
  ELMAN_DEVICE friend Pack exp_of_negative(Pack a) { return each([&](int i) { return exp_of(a[i]); }); }
  ELMAN_DEVICE friend Pack tanh(Pack a) { return each([&](int i) { return tanh_of(a[i]); }); }
  ELMAN_DEVICE friend Pack if_negative(Pack x, Pack a, Pack b) { return if_below(x, 0, a, b); }
  // clang-format on

  ELMAN_DEVICE friend Pack if_below(Pack x, R bound, Pack a, Pack b) {
    return each([&](int i) { return x[i] < bound ? a[i] : b[i]; });
  }

  ELMAN_DEVICE friend Pack if_zero(Pack x, Pack a, Pack b) {
    return each([&](int i) { return x[i] == 0 ? a[i] : b[i]; });
  }

  ELMAN_DEVICE friend R sum(Pack a) {
    R total = a[0];
    ELMAN_UNROLL
    for (int i = 1; i < N; ++i) total += a[i];
    return total;
  }

 private:
  ELMAN_DEVICE static float reciprocal_of(float x) { return ptx::reciprocal(x); }
  ELMAN_DEVICE static double reciprocal_of(double x) { return 1 / x; }
  ELMAN_DEVICE static float exp_of(float x) { return ptx::exp2(x * std::numbers::log2e_v<float>); }
  ELMAN_DEVICE static double exp_of(double x) { return ::exp(x); }
  ELMAN_DEVICE static float tanh_of(float x) { return kRough ? ptx::rough_tanh(x) : ::tanhf(x); }
  ELMAN_DEVICE static double tanh_of(double x) { return ::tanh(x); }
};

template <class T, int kGpuWidth>
using RealPack = Pack<Wide<T>, kGpuWidth, sizeof(T) == 2>;

// Conversions between a pack and its lanes as they are stored.
template <class V, class S>
  requires(!kIsComplex<S>)
ELMAN_DEVICE V widen(const Array<S, V::kWidth>& stored) {
  return V::each([&](int i) {
    if constexpr (std::is_same_v<S, BFloat16>) {
      return bits_as<float>(std::uint32_t{stored[i].bits} << 16);
    } else if constexpr (std::is_same_v<S, Half>) {
      return ptx::to_float(stored[i]);
    } else {
      return stored[i];
    }
  });
}

template <class S, class R, int N, bool kRough>
ELMAN_DEVICE Array<S, N> narrow(Pack<R, N, kRough> pack) {
  if constexpr (sizeof(S) > 2) {
    return bits_as<Array<S, N>>(pack);
  } else if constexpr (N == 1) {
    return {static_cast<std::uint16_t>(ptx::round_pair<S>(pack[0], 0))};
  } else {
    Array<std::uint32_t, N / 2> pairs;
    ELMAN_UNROLL
    for (int i = 0; i < N / 2; ++i) pairs[i] = ptx::round_pair<S>(pack[2 * i], pack[2 * i + 1]);
    return bits_as<Array<S, N>>(pairs);
  }
}

template <class S, int N>
struct alignas(sizeof(S) * N < 16 ? sizeof(S) * N : 16) Whole {
  using Word = std::conditional_t<sizeof(S) * N == 2, std::uint16_t, std::uint32_t>;
  Word words[sizeof(S) * N / sizeof(Word)];
};

// Whether one instruction can move N adjacent values, at `first` and at every step from it.
template <int N, class S>
ELMAN_DEVICE bool can_move_whole(const S* first, int64_t step_stride) {
  return (reinterpret_cast<std::uintptr_t>(first) | (step_stride * sizeof(S))) % alignof(Whole<S, N>) == 0;
}

template <int N, class S>
ELMAN_DEVICE Array<S, N> read_whole(const S* from) {
  const Whole<S, N> whole = *reinterpret_cast<const Whole<S, N>*>(from);
  return bits_as<Array<S, N>>(whole);
}

template <int N, class S>
ELMAN_DEVICE void write_whole(S* to, const Array<S, N>& stored) {
  *reinterpret_cast<Whole<S, N>*>(to) = bits_as<Whole<S, N>>(stored);
}

// The same, for 8 or 16 bytes of global memory. In a long kernel, the compiler may split a plain store into words.
template <int N, class S>
ELMAN_DEVICE void write_vector(S* to, const Array<S, N>& stored) {
  using Vector = std::conditional_t<sizeof stored == 8, uint2, uint4>;
  __stwb(reinterpret_cast<Vector*>(to), bits_as<Vector>(stored));
}

ELMAN_DEVICE void prefetch(const void* address) { ptx::prefetch_to_l2(address); }

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
