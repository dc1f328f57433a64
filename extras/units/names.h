// The units and prefixes that have names.
#pragma once

#include <numbers>
#include <string_view>

namespace elman::units {

// Spellings are separated by spaces, and the first symbol is the one that is printed. A symbol takes a prefix's symbol,
// and a word takes its word and a plural s.
struct Name {
  std::string_view symbols, words;
  double scale;
};

struct NamedUnit {
  Name name;
  int64_t exponents[7];  // m, kg, s, A, K, mol, cd
  bool takes_prefixes = true;
};

inline constexpr Name kPrefixes[] = {
    {"Q", "quetta", 1e30}, {"R", "ronna", 1e27},  {"Y", "yotta", 1e24},  {"Z", "zetta", 1e21},
    {"E", "exa", 1e18},    {"P", "peta", 1e15},   {"T", "tera", 1e12},   {"G", "giga", 1e9},
    {"M", "mega", 1e6},    {"k", "kilo", 1e3},    {"h", "hecto", 1e2},   {"da", "deca", 1e1},
    {"d", "deci", 1e-1},   {"c", "centi", 1e-2},  {"m", "milli", 1e-3},  {"\u00B5 \u03BC u", "micro", 1e-6},
    {"n", "nano", 1e-9},   {"p", "pico", 1e-12},  {"f", "femto", 1e-15}, {"a", "atto", 1e-18},
    {"z", "zepto", 1e-21}, {"y", "yocto", 1e-24}, {"r", "ronto", 1e-27}, {"q", "quecto", 1e-30}};

inline constexpr NamedUnit kUnits[] = {{{"m", "metre meter", 1}, {1}},
                                       {{"g", "gram", 1e-3}, {0, 1}},
                                       {{"s sec", "second", 1}, {0, 0, 1}},
                                       {{"A", "ampere", 1}, {0, 0, 0, 1}},
                                       {{"K", "kelvin", 1}, {0, 0, 0, 0, 1}},
                                       {{"mol", "mole", 1}, {0, 0, 0, 0, 0, 1}},
                                       {{"cd", "candela", 1}, {0, 0, 0, 0, 0, 0, 1}},

                                       {{"rad", "radian", 1}, {}},
                                       {{"sr", "steradian", 1}, {}},
                                       {{"Hz", "hertz", 1}, {0, 0, -1}},
                                       {{"N", "newton", 1}, {1, 1, -2}},
                                       {{"Pa", "pascal", 1}, {-1, 1, -2}},
                                       {{"J", "joule", 1}, {2, 1, -2}},
                                       {{"W", "watt", 1}, {2, 1, -3}},
                                       {{"C", "coulomb", 1}, {0, 0, 1, 1}},
                                       {{"V", "volt", 1}, {2, 1, -3, -1}},
                                       {{"F", "farad", 1}, {-2, -1, 4, 2}},
                                       {{"\u03A9 \u2126 ohm Ohm", "ohm", 1}, {2, 1, -3, -2}},
                                       {{"S", "siemens", 1}, {-2, -1, 3, 2}},
                                       {{"Wb", "weber", 1}, {2, 1, -2, -1}},
                                       {{"T", "tesla", 1}, {0, 1, -2, -1}},
                                       {{"H", "henry", 1}, {2, 1, -2, -2}},
                                       {{"lm", "lumen", 1}, {0, 0, 0, 0, 0, 0, 1}},
                                       {{"lx", "lux", 1}, {-2, 0, 0, 0, 0, 0, 1}},
                                       {{"Bq", "becquerel", 1}, {0, 0, -1}},
                                       {{"Gy", "gray", 1}, {2, 0, -2}},
                                       {{"Sv", "sievert", 1}, {2, 0, -2}},
                                       {{"kat", "katal", 1}, {0, 0, -1, 0, 0, 1}},

                                       {{"L l", "litre liter", 1e-3}, {3}},
                                       {{"bar", "bar", 1e5}, {-1, 1, -2}},
                                       {{"eV", "electronvolt", 1.602176634e-19}, {2, 1, -2}},
                                       {{"Wh", "watthour", 3600}, {2, 1, -2}},
                                       {{"Ah", "ampere_hour", 3600}, {0, 0, 1, 1}},
                                       {{"min", "minute", 60}, {0, 0, 1}, false},
                                       {{"h hr", "hour", 3600}, {0, 0, 1}, false},
                                       {{"d", "day", 86400}, {0, 0, 1}, false},
                                       {{"deg \u00B0", "degree", std::numbers::pi / 180}, {}, false},
                                       {{"rpm", "rpm", std::numbers::pi / 30}, {0, 0, -1}, false},
                                       {{"%", "percent", 1e-2}, {}, false},
                                       {{"ppm", "ppm", 1e-6}, {}, false},
                                       {{"t", "tonne", 1e3}, {0, 1}, false},
                                       {{"atm", "atmosphere", 101325}, {-1, 1, -2}, false},
                                       {{"psi", "psi", 0.45359237 * 9.80665 / 0.0254 / 0.0254}, {-1, 1, -2}, false},
                                       {{"in", "inch inches", 0.0254}, {1}, false},
                                       {{"ft", "foot feet", 0.3048}, {1}, false},
                                       {{"mi", "mile", 1609.344}, {1}, false},
                                       {{"lb", "pound", 0.45359237}, {0, 1}, false},
                                       {{"delta_degC", "delta_celsius", 1}, {0, 0, 0, 0, 1}, false},
                                       {{"delta_degF", "delta_fahrenheit", 5.0 / 9}, {0, 0, 0, 0, 1}, false}};

// These may mean a temperature or a difference, and a scale alone converts only the latter.
inline constexpr std::string_view kOffsetUnits =
    "degC \u00B0C \u2103 celsius Celsius degF \u00B0F fahrenheit Fahrenheit";

}  // namespace elman::units
