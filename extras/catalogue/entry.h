// A row of the catalogue, and what the families' formulas share.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/boxing/KernelFunction.h>

#include <cmath>
#include <numbers>
#include <tuple>
#include <vector>

namespace elman::catalogue {

using at::Tensor;
using In = const Tensor&;
using Maybe = const std::optional<Tensor>&;
using Types = std::vector<at::ScalarType>;

inline const Types kDouble{at::kDouble}, kDoubleOrFloat{at::kDouble, at::kFloat};

template <class Result>
inline constexpr size_t kResults = std::is_void_v<Result> ? 0 : 1;
template <class... Parts>
inline constexpr size_t kResults<std::tuple<Parts...>> = sizeof...(Parts);

// The formula is made of ATen ops, which bring the kernels and the derivatives. It gets checked tensors (signature.h),
// and then the scalars, which are written as in a schema.
struct Entry {
  const char *name, *tensors, *scalars;
  Types types;
  c10::KernelFunction formula;
  size_t results;

  template <class Formula>
  Entry(const char* name, Types types, const char* tensors, const char* scalars, Formula formula)
      : Entry(name, std::move(types), tensors, scalars, +formula, 0) {}

  template <class Formula>
  Entry(const char* name, Types types, const char* tensors, Formula formula)
      : Entry(name, std::move(types), tensors, "", formula) {}

 private:
  // As a pointer, so that formulas with the same parameters share their plumbing.
  template <class Result, class... Parameters>
  Entry(const char* name, Types types, const char* tensors, const char* scalars, Result (*formula)(Parameters...),
        int /*overload*/)
      : name(name),
        tensors(tensors),
        scalars(scalars),
        types(std::move(types)),
        formula(c10::KernelFunction::makeFromUnboxedRuntimeFunction(formula)),
        results(kResults<Result>) {}
};

using Entries = std::vector<Entry>;

inline constexpr double kPhi = std::numbers::phi;
#define ELMAN_INVERSE_PHI "0.6180339887498949"

inline bool is_tracked(In x) { return x.requires_grad() || x._fw_grad(/*level=*/0).defined(); }

// A compiler then specialises on this size.
inline int64_t length(In x, int64_t dim = 0) { return x.sym_size(dim).guard_int(__FILE__, __LINE__); }

// begin, ..., end - 1 in float64, beside x.
inline Tensor positions(int64_t begin, int64_t end, In x) {
  return at::arange(begin, end, x.options().dtype(at::kDouble));
}

// A small table from the host, beside x.
template <class T>
Tensor table(const std::vector<T>& values, In x) {
  // Made where no compiler sees it, and then handed over as a constant, as torch.tensor() does.
  const Tensor host = [&] {
    using c10::DispatchKey;
    const c10::impl::ExcludeDispatchKeyGuard unseen(c10::DispatchKeySet(
        {DispatchKey::Python, DispatchKey::PythonTLSSnapshot, DispatchKey::PreDispatch, DispatchKey::Functionalize}));
    return at::tensor(values, at::dtype<T>());
  }();
  return at::lift_fresh(host).to(x.device(), host.scalar_type(), /*non_blocking=*/true);
}

// A weight for each position, in float64. From position `reach` on, it has underflowed.
struct Decay {
  int64_t reach;
  Tensor (*at)(In positions);

  // The first values of a vector, weighted, as far as the weights reach.
  [[nodiscard]] Tensor head(In x) const {
    const int64_t count = std::min(length(x), reach);
    return x.narrow(0, 0, count) * at(positions(0, count, x));
  }

  // The whole vector. Past the reach it is 0, whatever x holds.
  [[nodiscard]] Tensor times(In x) const {
    return at::constant_pad_nd(head(x), {0, std::max<int64_t>(length(x) - reach, 0)});
  }
};

inline constexpr Decay kGeo{1549, [](In i) { return at::pow(kPhi, -i); }};
inline constexpr Decay kAlt{kGeo.reach, [](In i) { return kGeo.at(i) * (1 - 2 * i.remainder(2)); }};
inline constexpr Decay kGauss{35, [](In i) { return (i.square() / -kPhi).exp(); }};

inline const std::vector<int64_t> kMersenne{3, 7, 31, 127, 8191};

// Halves go away from zero. The result is a constant to autograd.
inline Tensor round_away(In x) {
  const Tensor whole = x.detach().trunc();
  return whole + (2 * (x.detach() - whole)).trunc();
}

// What to divide float64 or complex128 values by, so that the square of their largest neither overflows nor
// underflows. It has size 1 along `dims`, or along all of them, and is a constant to autograd.
inline Tensor safe_scale(In x, at::OptionalIntArrayRef dims = std::nullopt) {
  const double order = x.sym_numel() == 0 ? 2 : INFINITY;  // no values have no largest
  return at::linalg_vector_norm(x.detach(), order, dims, /*keepdim=*/true).clamp(1e-300, 1e300);
}

// ATen's norm squares its values as they are, and on the CPU adds them one by one in their own type.
inline Tensor norm_along(In x, at::OptionalIntArrayRef dims) {
  if (x.scalar_type() == at::kFloat) return at::linalg_vector_norm(x, 2, dims, false, at::kDouble).to(at::kFloat);
  const Tensor scale = safe_scale(x, dims), norm = at::linalg_vector_norm(x / scale, 2, dims);
  return norm * scale.view_as(norm);
}

// x / by, or 0 where `usable` is false, with no NaN in the gradient either.
inline Tensor divide_or_zero(In x, In by, In usable) { return at::where(usable, x / at::where(usable, by, 1), 0); }

}  // namespace elman::catalogue
