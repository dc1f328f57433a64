#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

#include "units/symbols.h"

namespace elman {
namespace {

constexpr int64_t kLargestPart = std::numeric_limits<int32_t>::max();
constexpr double kTolerance = 1e-12;  // scales pick up rounding as they are multiplied

bool is_small(int64_t part) { return part >= -kLargestPart && part <= kLargestPart; }
bool is_near(double a, double b) { return std::abs(a - b) <= kTolerance * std::abs(b); }

std::string spell(double number) {
  std::ostringstream text;
  text.precision(12);
  text << number;
  return text.str();
}

double checked(double scale) {
  if (!std::isnormal(scale) || scale < 0) {
    throw UnitError("a unit's scale must be positive and within float64's range, but is " + spell(scale));
  }
  return scale;
}

}  // namespace

namespace units {

Fraction Fraction::of(int64_t numerator, int64_t denominator) {
  const int64_t common = std::gcd(numerator, denominator);
  const Fraction lowest{numerator / common, denominator / common};
  if (!is_small(lowest.numerator) || !is_small(lowest.denominator)) throw UnitError("a unit's exponent is too large");
  return lowest;
}

Fraction Fraction::near(double value) {
  constexpr int64_t kLargestDenominator = 1000;
  for (int64_t denominator = 1; denominator <= kLargestDenominator && std::abs(value) <= kLargestPart; ++denominator) {
    const double numerator = value * static_cast<double>(denominator);
    if (is_near(std::round(numerator), numerator)) return of(std::llround(numerator), denominator);
  }
  throw UnitError("a unit's power must be a fraction with a denominator of at most 1000, but is " + spell(value));
}

Unit raised(const Unit& unit, Fraction power) {
  std::vector<int64_t> exponents = unit.exponents();
  exponents.resize(Unit::kDimensions + 1, 1);
  for (size_t i = 0; i < Unit::kDimensions; ++i) exponents[i] *= power.numerator;
  exponents.back() *= power.denominator;
  return {exponents, std::pow(unit.scale(), static_cast<double>(power.numerator) / power.denominator)};
}

}  // namespace units

Unit::Unit(std::string_view text) : Unit(units::Symbols(text).unit()) {}

Unit::Unit(std::span<const int64_t> exponents, double scale) : scale_(checked(scale)) {
  if (exponents.size() != kDimensions && (exponents.size() != kDimensions + 1 || exponents.back() <= 0)) {
    throw UnitError("a unit has 7 exponents, and perhaps their positive denominator, but got " +
                    std::to_string(exponents.size()) + " numbers" +
                    (exponents.empty() ? "" : " that end in " + std::to_string(exponents.back())));
  }
  int64_t common = exponents.size() == kDimensions ? 1 : exponents.back();
  for (size_t i = 0; i < kDimensions && common > 1; ++i) common = std::gcd(common, exponents[i] % common);
  for (size_t i = 0; i < exponents.size(); ++i) {
    const int64_t part = common > 1 ? exponents[i] / common : exponents[i];
    if (!is_small(part)) throw UnitError("a unit's exponent is too large");
    exponents_[i] = static_cast<int32_t>(part);
  }
}

std::vector<int64_t> Unit::exponents() const {
  return {exponents_.begin(), exponents_.end() - (exponents_.back() == 1 ? 1 : 0)};
}

std::optional<double> Unit::factor_to(const Unit& other) const {
  if (exponents_ != other.exponents_) return std::nullopt;
  if (scale_ == other.scale_) return 1;
  // A whole number, or one over it, is made exact.
  const bool grows = scale_ > other.scale_;
  double ratio = checked(grows ? scale_ / other.scale_ : other.scale_ / scale_);
  if (is_near(std::round(ratio), ratio)) ratio = std::round(ratio);
  return grows ? ratio : 1 / ratio;
}

Unit Unit::combined(const Unit& other, int64_t sign, double scale) const {
  const int64_t mine = exponents_.back(), theirs = other.exponents_.back();
  std::array<int64_t, kDimensions + 1> exponents{};
  for (size_t i = 0; i < kDimensions; ++i) exponents[i] = exponents_[i] * theirs + sign * other.exponents_[i] * mine;
  exponents.back() = mine * theirs;
  return {exponents, scale};
}

Unit Unit::pow(double power) const { return *this == Unit() ? Unit() : raised(*this, units::Fraction::near(power)); }

std::string Unit::text() const {
  constexpr std::array kBases{"m", "kg", "s", "A", "K", "mol", "cd"};
  units::Symbols bases;
  for (size_t i = 0; i < kDimensions; ++i)
    bases.multiply(kBases[i], units::Fraction::of(exponents_[i], exponents_.back()));
  if (is_near(scale_, 1)) return bases.text();
  return is_dimensionless() ? spell(scale_) : spell(scale_) + " " + bases.text();
}

}  // namespace elman
