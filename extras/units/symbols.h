// Units as people write them.
#pragma once

#include <numeric>

#include "elman/unit.h"

namespace elman::units {

// In lowest terms, and small enough that products of two cannot overflow.
struct Fraction {
  int64_t numerator = 1, denominator = 1;

  static Fraction of(int64_t numerator, int64_t denominator);
  static Fraction near(double value);
  Fraction operator*(Fraction other) const { return of(numerator * other.numerator, denominator * other.denominator); }
};

// A product of powers of named units, such as km/h, in the order that they first came.
class Symbols {
 public:
  Symbols() = default;
  explicit Symbols(std::string_view text);

  void multiply(const std::string& symbol, Fraction power);
  void multiply(const Symbols& other, Fraction power);

  [[nodiscard]] Unit unit() const;
  // It reads back as the same symbols.
  [[nodiscard]] std::string text() const;

 private:
  std::vector<std::pair<std::string, Fraction>> powers_;
};

// Its exponents times `power`, and its scale to that power.
Unit raised(const Unit& unit, Fraction power);

}  // namespace elman::units
