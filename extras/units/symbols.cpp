#include "units/symbols.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "units/names.h"

namespace elman::units {
namespace {

std::vector<std::string> spellings(std::string_view list) {
  std::vector<std::string> all(1);
  for (const char letter : list) {
    if (letter == ' ') {
      all.emplace_back();
    } else {
      all.back() += letter;
    }
  }
  return all;
}

struct Known {
  std::string symbol;
  Unit unit;
};

// A name without a prefix wins: "Pa" is a pascal and "min" a minute.
std::map<std::string, Known> all_spellings() {
  std::map<std::string, Known> all;
  const auto add = [&](const Name& prefix, const NamedUnit& named) {
    const Known known{spellings(prefix.symbols)[0] + spellings(named.name.symbols)[0],
                      {named.exponents, prefix.scale * named.name.scale}};
    for (const std::string& first : spellings(prefix.symbols)) {
      for (const std::string& symbol : spellings(named.name.symbols)) all.emplace(first + symbol, known);
    }
    for (const std::string& word : spellings(named.name.words)) {
      for (const char* ending : {"", "s"}) all.emplace(std::string(prefix.words).append(word).append(ending), known);
    }
  };
  for (const NamedUnit& named : kUnits) add({"", "", 1}, named);
  for (const Name& prefix : kPrefixes) {
    for (const NamedUnit& named : kUnits) {
      if (named.takes_prefixes) add(prefix, named);
    }
  }
  return all;
}

const std::map<std::string, Known>& known_units() {
  static const std::map<std::string, Known> kAll = all_spellings();
  return kAll;
}

//   product = power {("*" | "/" | "·" | " ") power}
//   power   = (name | "1" | "(" product ")") [("^" | "**") exponent | superscripts]
class Reader {
 public:
  explicit Reader(std::string_view text) : text_(text), rest_(text) {}

  Symbols whole() {
    skip_spaces();
    Symbols symbols = rest_.empty() ? Symbols() : product(0);
    if (!rest_.empty()) expected("an operator");
    return symbols;
  }

 private:
  static constexpr std::array<std::string_view, 12> kSuperscripts{"⁰", "¹", "²", "³", "⁴", "⁵",
                                                                  "⁶", "⁷", "⁸", "⁹", "⁻", "⁺"};
  static constexpr std::array<std::string_view, 3> kDots{"·", "⋅", "×"};

  Symbols product(int depth) {
    Symbols symbols = power(depth);
    for (bool divided = false;;) {
      skip_spaces();
      if (rest_.empty() || rest_.starts_with(')')) return symbols;
      if (take("/")) {
        divided = true;
        symbols.multiply(power(depth), {-1});
        continue;
      }
      // Programmers read J/kg*K from left to right, but in J/kg K and J/kg·K most people divide by both.
      if (!take("*") && divided) fail("'", rest_, "' is ambiguous after a division; add parentheses");
      take_one_of(kDots);
      symbols.multiply(power(depth), {1});
    }
  }

  Symbols power(int depth) {
    constexpr int kDeepest = 32;
    skip_spaces();
    Symbols base;
    if (take("(")) {
      if (depth == kDeepest) fail("its parentheses are too deep");
      base = product(depth + 1);
      if (!take(")")) expected("')'");
    } else if (const std::string word = name(); word != "1" && word != "dimensionless") {
      base.multiply(symbol_of(word), {1});
    }
    Symbols symbols;
    symbols.multiply(base, exponent());
    return symbols;
  }

  std::string name() {
    const auto ends = [&] {
      const auto comes = [&](std::string_view sign) { return rest_.starts_with(sign); };
      return rest_.empty() || std::string_view("*/^() \t").find(rest_[0]) != std::string_view::npos ||
             std::ranges::any_of(kDots, comes) || std::ranges::any_of(kSuperscripts, comes);
    };
    std::string word;
    for (; !ends(); rest_.remove_prefix(1)) word += rest_[0];
    if (word.empty()) expected("a unit");
    return word;
  }

  [[nodiscard]] std::string symbol_of(const std::string& word) const {
    if (const auto found = known_units().find(word); found != known_units().end()) return found->second.symbol;
    if (std::ranges::count(spellings(kOffsetUnits), word) > 0) {
      fail("'", word, "' is ambiguous: give a temperature in K, and a difference in delta_degC or delta_degF");
    }
    fail("'", word, "' is not a known unit");
  }

  Fraction exponent() {
    std::string digits;
    while (const auto index = take_one_of(kSuperscripts)) digits += "0123456789-+"[*index];
    if (!digits.empty()) {
      std::string_view unread = digits;
      const double value = number(unread);
      if (!unread.empty()) fail("'", digits, "' is not an exponent");
      return Fraction::near(value);
    }
    skip_spaces();
    if (!take("^") && !take("**")) return {1};
    skip_spaces();
    if (!take("(")) return Fraction::near(number(rest_));
    Fraction value = Fraction::near(number(rest_));
    if (take("/")) {
      const Fraction below = Fraction::near(number(rest_));
      if (below.numerator <= 0) fail("an exponent's denominator must be positive");
      value = value * Fraction{below.denominator, below.numerator};
    }
    if (!take(")")) expected("')'");
    return value;
  }

  double number(std::string_view& from) const {
    if (from.starts_with('+')) from.remove_prefix(1);
    double value = 0;
    const auto [end, error] = std::from_chars(from.begin(), from.end(), value, std::chars_format::fixed);
    if (error != std::errc()) expected("an exponent");
    from.remove_prefix(end - from.begin());
    return value;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size())); }

  bool take(std::string_view sign) {
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  std::optional<size_t> take_one_of(std::span<const std::string_view> signs) {
    for (size_t i = 0; i < signs.size(); ++i) {
      if (take(signs[i])) return i;
    }
    return std::nullopt;
  }

  [[noreturn]] void expected(const char* what) const {
    if (rest_.empty()) fail("expected ", what, " at its end");
    fail("expected ", what, " at '", rest_, "'");
  }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    std::string message = "in the unit '" + std::string(text_) + "', ";
    (message.append(parts), ...);
    throw UnitError(message);
  }

  std::string_view text_, rest_;
};

}  // namespace

Symbols::Symbols(std::string_view text) : Symbols(Reader(text).whole()) {}

void Symbols::multiply(const std::string& symbol, Fraction power) {
  auto found = std::ranges::find(powers_, symbol, &decltype(powers_)::value_type::first);
  if (found == powers_.end()) found = powers_.insert(found, {symbol, Fraction{0}});
  Fraction& sum = found->second;
  sum = Fraction::of(sum.numerator * power.denominator + power.numerator * sum.denominator,
                     sum.denominator * power.denominator);
  if (sum.numerator == 0) powers_.erase(found);
}

void Symbols::multiply(const Symbols& other, Fraction power) {
  for (const auto& [symbol, own] : other.powers_) multiply(symbol, own * power);
}

Unit Symbols::unit() const {
  Unit unit;
  for (const auto& [symbol, power] : powers_) unit = unit * raised(known_units().at(symbol).unit, power);
  return unit;
}

std::string Symbols::text() const {
  std::string above, below;
  for (const auto& [symbol, power] : powers_) {
    std::string& side = power.numerator > 0 ? above : below;
    const std::string size = std::to_string(std::abs(power.numerator));
    side += (side.empty() ? "" : "*") + symbol;
    if (power.denominator > 1) {
      side += "^(" + size + "/" + std::to_string(power.denominator) + ")";
    } else if (size != "1") {
      side += "^" + size;
    }
  }
  if (above.empty()) above = "1";
  if (below.empty()) return above;
  return above + (below.find('*') == std::string::npos ? "/" + below : "/(" + below + ")");
}

}  // namespace elman::units
