// Building the runtime's one-line errors.
#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <span>
#include <sstream>
#include <string>

#include "elman/error.h"

namespace elman::detail {

namespace fs = std::filesystem;

// Sizes up to this bound can be multiplied in pairs, and by an element size, without overflow.
constexpr int64_t kMaxSize = int64_t{1} << 28;
constexpr int64_t kMaxCount = int64_t{1} << 53;

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// `source` is the file at fault, or a description of bytes that came from none.
template <class... Parts>
[[noreturn]] void fail(const fs::path& source, const Parts&... cause) {
  throw Error(cat(source.string(), ": ", cause...));
}

template <class Number>
void check_range(const char* option, Number value, std::type_identity_t<Number> low,
                 std::type_identity_t<Number> high) {
  const bool inside = value >= low && value <= high;  // false for NaN
  if (!inside) {
    throw UsageError(cat(option, " must be between ", low, " and ", high, ", got ", value));
  }
}

// For example "[3, 4]".
std::string shape_text(std::span<const int64_t> shape);

// What errno says.
std::string last_system_error();

// The one line of a libtorch error that says what went wrong.
std::string cause_of(const std::exception& error);

bool is_out_of_memory(const std::exception& error);

// Runs `work`, and turns whatever libtorch or the standard library throws into an Error that names `source`.
template <class Work>
decltype(auto) blaming(const fs::path& source, Work&& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {
      throw OutOfMemory(cat(source.string(), ": out of memory"));
    }
    fail(source, cause_of(error));
  }
}

}  // namespace elman::detail
