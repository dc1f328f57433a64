// Physical units. They live on the host, so checking them never waits for a device. docs/units.md lists their names.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace elman {

// A unit that cannot be read or represented.
class UnitError : public std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// An operation on units that do not fit. Nothing has been computed or changed.
class DimensionError : public std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Exact rational powers of m, kg, s, A, K, mol and cd, and a scale: km/h is 1/3.6 m s^-1. Angles have no dimension.
class Unit {
 public:
  static constexpr size_t kDimensions = 7;

  Unit() = default;  // of plain numbers
  explicit Unit(std::string_view text);
  // Seven whole exponents; or seven numerators, and then their common denominator.
  Unit(std::span<const int64_t> exponents, double scale);

  // In the constructor's form, with no denominator of 1.
  [[nodiscard]] std::vector<int64_t> exponents() const;
  [[nodiscard]] double scale() const { return scale_; }
  [[nodiscard]] bool is_dimensionless() const { return exponents_ == Unit().exponents_; }

  // What a value must be multiplied by to be in `other`; or nothing, if the dimensions differ.
  [[nodiscard]] std::optional<double> factor_to(const Unit& other) const;
  bool operator==(const Unit& other) const { return factor_to(other) == 1.0; }

  Unit operator*(const Unit& other) const { return combined(other, 1, scale_ * other.scale_); }
  Unit operator/(const Unit& other) const { return combined(other, -1, scale_ / other.scale_); }
  // `power` must be a fraction with a denominator of at most 1,000.
  [[nodiscard]] Unit pow(double power) const;

  // In base units, such as "1000 m/s^2".
  [[nodiscard]] std::string text() const;

 private:
  [[nodiscard]] Unit combined(const Unit& other, int64_t sign, double scale) const;

  std::array<int32_t, kDimensions + 1> exponents_{0, 0, 0, 0, 0, 0, 0, 1};  // in lowest terms
  double scale_ = 1;
};

}  // namespace elman
#pragma GCC visibility pop
