// A pack on the CPU is one SIMD register, written with the vector extension of GCC and Clang. See common/pack.h.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#endif

#include <limits>
#include <numbers>
#include <utility>

#include "common/target.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

inline constexpr int kRegisterBytes = kTarget == Target::kAvx512 ? 64 : (kTarget == Target::kAvx2 ? 32 : 16);

template <class T, int N>
using Simd [[gnu::vector_size(sizeof(T) * N)]] = T;

template <class To, class From>
ELMAN_DEVICE To bits_as(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <class R>
struct Pack {
  using Real = R;
  static constexpr int kWidth = kRegisterBytes / sizeof(R);
  using Lanes = Simd<R, kWidth>;
  using Integers = Simd<std::conditional_t<sizeof(R) == 4, std::int32_t, std::int64_t>, kWidth>;

  Lanes lanes;

  Pack() = default;
  ELMAN_DEVICE Pack(R x) : lanes(x - Lanes{}) {}  // NOLINT(google-explicit-constructor): constants mix with packs
  ELMAN_DEVICE static Pack of(Lanes lanes) { return bits_as<Pack>(lanes); }

  ELMAN_DEVICE friend Pack operator+(Pack a, Pack b) { return of(a.lanes + b.lanes); }
  ELMAN_DEVICE friend Pack operator-(Pack a, Pack b) { return of(a.lanes - b.lanes); }
  ELMAN_DEVICE friend Pack operator*(Pack a, Pack b) { return of(a.lanes * b.lanes); }
  ELMAN_DEVICE friend Pack operator-(Pack a) { return of(-a.lanes); }
  ELMAN_DEVICE friend Pack reciprocal(Pack a) { return of(1 / a.lanes); }
  ELMAN_DEVICE friend Pack abs(Pack a) { return bits_as<Pack>(bits_as<Integers>(a) & ~bits_as<Integers>(-Pack(0))); }
  ELMAN_DEVICE friend Pack if_below(Pack x, R bound, Pack a, Pack b) { return of(x.lanes < bound ? a.lanes : b.lanes); }
  ELMAN_DEVICE friend Pack if_negative(Pack x, Pack a, Pack b) { return if_below(x, 0, a, b); }
  ELMAN_DEVICE friend Pack if_zero(Pack x, Pack a, Pack b) { return of(x.lanes == 0 ? a.lanes : b.lanes); }

  ELMAN_DEVICE friend R sum(Pack a) { return sum_of<kWidth>(a.lanes); }

  ELMAN_DEVICE friend Pack exp_of_negative(Pack x) {
    const auto [power, rest] = split_exp(x);
    return power * rest + power;
  }

  ELMAN_DEVICE friend Pack tanh(Pack x) {
    const auto [power, rest] = split_exp(-2 * abs(x));
    const Pack expm1 = power * rest + (power - 1);
    const Pack below_zero = expm1 * reciprocal(expm1 + 2);
    return if_negative(x, below_zero, -below_zero);
  }

 private:
  template <int N>
  ELMAN_DEVICE static R sum_of(Simd<R, N> lanes) {
    if constexpr (N == 2) {
      return lanes[0] + lanes[1];
    } else {
      const auto halves = bits_as<Array<Simd<R, N / 2>, 2>>(lanes);
      return sum_of<N / 2>(halves[0] + halves[1]);
    }
  }

  // exp(x) = power (1 + rest) for x <= 0, where `power` is a power of two, or 0 past the normal range.
  ELMAN_DEVICE static std::pair<Pack, Pack> split_exp(Pack x) {
    using Limits = std::numeric_limits<R>;
    constexpr int kFractionBits = Limits::digits - 1, kBias = Limits::max_exponent - 1;
    constexpr R kLowest = -kBias * std::numbers::ln2_v<R>;
    // ln 2 in two parts: the first has so few digits that its multiples are exact.
    constexpr R kLn2High = 0.693145751953125, kLn2Low = R(1.42860682030941723212e-6);
    // Adding this rounds to an integer, and leaves that integer's exponent field in the lowest bits.
    constexpr R kRounder = R(int64_t{3} << (kFractionBits - 1)) + kBias;
    constexpr int kTerms = sizeof(R) == 4 ? 7 : 13;  // of Taylor's series, for |r| <= ln(2) / 2

    x = if_below(x, kLowest, kLowest, x);
    const Pack rounded = x * std::numbers::log2e_v<R> + kRounder, n = rounded - kRounder;
    const Pack r = x - n * kLn2High - n * kLn2Low;
    const Pack square = r * r;
    Pack series = r * inverse_factorial(kTerms) + inverse_factorial(kTerms - 1);
#pragma GCC unroll 16
    for (int k = kTerms - 2; k > 1; k -= 2)
      series = series * square + (r * inverse_factorial(k) + inverse_factorial(k - 1));
    return {bits_as<Pack>(bits_as<Integers>(rounded) << kFractionBits), series * square + r};
  }

  ELMAN_DEVICE static constexpr R inverse_factorial(int k) {
    double factorial = 1;
#pragma GCC unroll 16
    for (int i = 2; i <= k; ++i) factorial *= i;
    return static_cast<R>(1 / factorial);
  }
};

template <class T, int kGpuWidth>
using RealPack = Pack<Wide<T>>;

// GCC converts _Float16 vectors lane by lane, and extends integers half by half, even where one instruction would do.
using FloatLanes = Pack<float>::Lanes;
using HalfLanes = Simd<_Float16, Pack<float>::kWidth>;
using ShortLanes = Simd<std::uint16_t, Pack<float>::kWidth>;
using WordLanes = Simd<std::uint32_t, Pack<float>::kWidth>;
#ifdef ELMAN_FOR_AVX512
ELMAN_DEVICE WordLanes extended(ShortLanes x) {
  return bits_as<WordLanes>(_mm512_maskz_cvtepu16_epi32(0xFFFF, bits_as<__m256i>(x)));
}
ELMAN_DEVICE FloatLanes from_halves(HalfLanes x) { return _mm512_maskz_cvtph_ps(0xFFFF, bits_as<__m256i>(x)); }
ELMAN_DEVICE HalfLanes to_halves(FloatLanes x) { return bits_as<HalfLanes>(_mm512_maskz_cvtps_ph(0xFFFF, x, 0)); }
#elif defined(ELMAN_FOR_AVX2)
ELMAN_DEVICE WordLanes extended(ShortLanes x) { return bits_as<WordLanes>(_mm256_cvtepu16_epi32(bits_as<__m128i>(x))); }
ELMAN_DEVICE FloatLanes from_halves(HalfLanes x) { return _mm256_cvtph_ps(bits_as<__m128i>(x)); }
ELMAN_DEVICE HalfLanes to_halves(FloatLanes x) { return bits_as<HalfLanes>(_mm256_cvtps_ph(x, 0)); }
#else
ELMAN_DEVICE WordLanes extended(ShortLanes x) { return __builtin_convertvector(x, WordLanes); }
inline FloatLanes from_halves(HalfLanes x) { return __builtin_convertvector(x, FloatLanes); }
inline HalfLanes to_halves(FloatLanes x) { return __builtin_convertvector(x, HalfLanes); }
#endif

// Conversions between a pack and its lanes as they are stored.
template <class V, class S>
  requires(!kIsComplex<S>)
ELMAN_DEVICE V widen(const Array<S, V::kWidth>& stored) {
  if constexpr (std::is_same_v<S, BFloat16>) {
    return bits_as<V>(extended(bits_as<ShortLanes>(stored)) << 16);
  } else if constexpr (std::is_same_v<S, Half>) {
    return V::of(from_halves(bits_as<HalfLanes>(stored)));
  } else {
    return bits_as<V>(stored);
  }
}

template <class S, class R>
ELMAN_DEVICE Array<S, Pack<R>::kWidth> narrow(Pack<R> pack) {
  constexpr int kWidth = Pack<R>::kWidth;
  using Stored = Array<S, kWidth>;
  if constexpr (std::is_same_v<S, BFloat16>) {
    const auto bits = bits_as<Simd<std::uint32_t, kWidth>>(pack);
    const auto nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    const auto rounded = (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : nearest_even;
    return bits_as<Stored>(__builtin_convertvector(rounded, Simd<std::uint16_t, kWidth>));
  } else if constexpr (std::is_same_v<S, Half>) {
    return bits_as<Stored>(to_halves(pack.lanes));
  } else {
    return bits_as<Stored>(pack);
  }
}

// Whether one instruction can move N adjacent values, at `first` and at every step from it.
template <int N, class S>
ELMAN_DEVICE bool can_move_whole(const S* /*first*/, int64_t /*step_stride*/) {
  return true;
}

// As a vector, at any alignment. GCC would copy a struct in halves, and the next load would wait for both.
template <int N, class S>
using Whole [[gnu::vector_size(sizeof(S) * N), gnu::aligned(1), gnu::may_alias]] = std::uint8_t;

template <int N, class S>
ELMAN_DEVICE Array<S, N> read_whole(const S* from) {
  const Simd<std::uint8_t, sizeof(S) * N> bytes = *reinterpret_cast<const Whole<N, S>*>(from);
  return bits_as<Array<S, N>>(bytes);
}

template <int N, class S>
ELMAN_DEVICE void write_whole(S* to, const Array<S, N>& stored) {
  *reinterpret_cast<Whole<N, S>*>(to) = bits_as<Simd<std::uint8_t, sizeof(S) * N>>(stored);
}

ELMAN_DEVICE void prefetch(const void* address) { __builtin_prefetch(address); }

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
