// Checks of a flag's text. CLI11 alone would take "" for 0, "010" for 8, and too large a number for the largest.
// Each returns what is wrong, or else nothing.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>

namespace elman::program {

// An empty value is most often a shell variable that was never set.
inline std::string as_text(std::string& text) { return text.empty() ? "the value is empty" : ""; }

// Results go to standard output, so no file can.
inline std::string as_output_file(std::string& text) {
  return text == "-" ? "cannot write to standard output; name a file" : "";
}

template <class Number>
std::string parse_decimal(std::string& text, Number& number, const std::string& expected) {
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, number);
  if (error == std::errc::result_out_of_range) {
    return text + " is out of range";
  }
  return error == std::errc() && rest == end ? "" : "expected " + expected + ", got '" + text + "'";
}

inline std::string as_real(std::string& text) {
  double number = 0;
  return parse_decimal(text, number, "a decimal number");
}

// Also takes off leading zeros.
inline std::string as_integer(std::string& text) {
  int64_t number = 0;
  std::string fault = parse_decimal(text, number, "a whole decimal number");
  if (fault.empty()) {
    text = std::to_string(number);
  }
  return fault;
}

}  // namespace elman::program
