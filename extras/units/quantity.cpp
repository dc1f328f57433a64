// Quantity, and the ops that carry it through the dispatcher as (Tensor, int[] exponents, float scale).
#include "elman/quantity.h"

#include <ATen/ops/result_type.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "units/symbols.h"

namespace elman {
namespace {

using at::Tensor;

// `what` says what was asked, with {} for each unit.
double factor(std::string_view what, const Unit& from, const Unit& to) {
  if (const std::optional<double> found = from.factor_to(to)) return *found;
  std::string message = "cannot " + std::string(what) + ": the dimensions differ";
  for (const Unit* unit : {&from, &to}) message.replace(message.find("{}"), 2, unit->text());
  throw DimensionError(message);
}

bool is_integer(at::ScalarType type) { return c10::isIntegralType(type, /*includeBool=*/true); }

// The narrowest type that holds both the factor and a tensor's values.
at::ScalarType type_for(double factor, at::ScalarType type) {
  const bool fits_float = std::isnormal(static_cast<float>(factor));
  return c10::promoteTypes(type, fits_float ? at::kFloat : at::kDouble);
}

// float32 would round a timestamp by minutes.
at::ScalarType inexact(at::ScalarType type) { return is_integer(type) ? at::kDouble : type; }

// x times a conversion factor. Dividing by a whole number is exact where multiplying by its inverse is not.
Tensor converted(const Tensor& x, double factor) {
  if (factor == 1) return x;
  const at::ScalarType type = inexact(x.scalar_type());
  const Tensor wide = x.to(type_for(factor, type));
  const double whole = std::round(1 / factor);
  return (factor < 1 && 1 / whole == factor ? wide.div(whole) : wide.mul(factor)).to(type);
}

// a + factor b, for integers and a factor that is a whole number or one over it. The sum is taken in the smaller unit,
// and int64's high and low bits are summed apart, so that two large values can cancel without losing a digit.
Tensor add_integers(const Tensor& a, const Tensor& b, double factor) {
  const bool a_is_smaller = std::abs(factor) > 1;
  const double a_weight = a_is_smaller ? 1 : std::round(1 / std::abs(factor));
  const double b_weight = a_is_smaller ? factor : std::copysign(1.0, factor);
  const auto part = [&](int64_t mask) {
    const auto bits = [&](const Tensor& x) { return x.to(at::kLong).bitwise_and(mask).to(at::kDouble); };
    return bits(a).mul(a_weight).add(bits(b), b_weight);
  };
  constexpr int64_t kLowBits = (int64_t{1} << 20) - 1;
  return part(~kLowBits).add(part(kLowBits)).div(a_weight);
}

// a + factor b. ATen would round the factor to a 16-bit type on the CPU.
Tensor add_converted(const Tensor& a, const Tensor& b, double factor) {
  if (std::abs(factor) == 1) return factor > 0 ? a.add(b) : a.sub(b);
  const at::ScalarType common = a.dtype() == b.dtype() ? a.scalar_type() : at::result_type(a, b);
  const double size = std::abs(factor), ratio = std::round(std::max(size, 1 / size));
  if (is_integer(common) && (size == ratio || size == 1 / ratio) && ratio <= 1e9) return add_integers(a, b, factor);
  const at::ScalarType type = inexact(common);
  const bool has_integers = is_integer(a.scalar_type()) || is_integer(b.scalar_type());
  const at::ScalarType wide = has_integers ? c10::promoteTypes(type, at::kDouble) : type_for(factor, type);
  const bool fused =
      a.is_floating_point() && b.is_floating_point() && (wide == type || (a.is_cuda() && wide == at::kFloat));
  return fused ? a.add(b, factor) : a.to(wide).add(b.to(wide), factor).to(type);
}

using Flat = std::tuple<Tensor, std::vector<int64_t>, double>;

template <Quantity (*kOperation)(const Quantity&, const Quantity&)>
Flat flattened(const Tensor& a, at::IntArrayRef a_exponents, double a_scale, const Tensor& b,
               at::IntArrayRef b_exponents, double b_scale) {
  const auto unit = [](at::IntArrayRef exponents, double scale) {
    return Unit(std::span(exponents.data(), exponents.size()), scale);
  };
  Quantity result = kOperation({a, unit(a_exponents, a_scale)}, {b, unit(b_exponents, b_scale)});
  return {std::move(result.value), result.unit.exponents(), result.unit.scale()};
}

std::tuple<std::vector<int64_t>, double> parse_unit(std::string_view text) {
  const Unit unit(text);
  return {unit.exponents(), unit.scale()};
}

// The Python package keeps units as their symbols, and asks these about each new one or pair.

std::string symbols_times(std::string_view first, std::string_view second, double power) {
  units::Symbols symbols(first);
  if (const units::Symbols other(second); other.text() != "1") symbols.multiply(other, units::Fraction::near(power));
  static_cast<void>(symbols.unit());  // which must exist
  return symbols.text();
}

std::optional<double> symbols_factor(std::string_view from, std::string_view to) {
  return Unit(from).factor_to(Unit(to));
}

}  // namespace

Quantity Quantity::to(const Unit& other) const {
  return {converted(value, factor("convert {} to {}", unit, other)), other};
}

Quantity operator+(const Quantity& a, const Quantity& b) {
  return {add_converted(a.value, b.value, factor("add {} to {}", b.unit, a.unit)), a.unit};
}

Quantity operator-(const Quantity& a, const Quantity& b) {
  return {add_converted(a.value, b.value, -factor("subtract {} from {}", b.unit, a.unit)), a.unit};
}

// In each, the unit comes first, since it may be out of range.

Quantity operator*(const Quantity& a, const Quantity& b) {
  const Unit unit = a.unit * b.unit;
  return {a.value.mul(b.value), unit};
}

Quantity operator/(const Quantity& a, const Quantity& b) {
  const Unit unit = a.unit / b.unit;
  return {a.value.div(b.value), unit};
}

Quantity matmul(const Quantity& a, const Quantity& b) {
  const Unit unit = a.unit * b.unit;
  return {a.value.matmul(b.value), unit};
}

Quantity dot(const Quantity& a, const Quantity& b) {
  const Unit unit = a.unit * b.unit;
  return {a.value.dot(b.value), unit};
}

Quantity pow(const Quantity& a, double power) {
  const Unit unit = a.unit.pow(power);
  return {a.value.pow(power), unit};
}

// With no dispatch key these are composite: autograd and the compilers see the ATen call.
TORCH_LIBRARY_FRAGMENT(elman, library) {
  const auto define = [&](std::string name, auto* kernel) {
    name += "(Tensor a, int[] a_exponents, float a_scale, Tensor b, int[] b_exponents, float b_scale)";
    library.def((name + " -> (Tensor, int[], float)").c_str(), kernel);
  };
  define("dim_add", flattened<(&operator+)>);
  define("dim_sub", flattened<(&operator-)>);
  define("dim_mul", flattened<(&operator*)>);
  define("dim_div", flattened<(&operator/)>);
  define("dim_matmul", flattened<elman::matmul>);
  define("dim_dot", flattened<elman::dot>);
  library.def("parse_unit(str text) -> (int[], float)", parse_unit);

  library.def("_converted(Tensor x, float factor) -> Tensor", converted);
  library.def("_add_converted(Tensor a, Tensor b, float factor) -> Tensor", add_converted);
  library.def("_symbols_times(str first, str second, float power) -> str", symbols_times);
  library.def("_symbols_factor(str source, str target) -> float?", symbols_factor);
}

}  // namespace elman
