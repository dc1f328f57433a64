// NumPy's .npy format, versions 1 to 3, and the numbers in it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "files/errors.h"

namespace elman::detail {

struct Element {
  char kind = 'u';   // as NumPy spells it: 'f' float, 'i' signed, 'u' unsigned, 'b' bool
  int64_t size = 1;  // bytes
  bool big_endian = false;

  [[nodiscard]] bool is_integer() const { return kind != 'f'; }
};

// Where an array's numbers lie in its file.
struct ArrayLayout {
  Element element;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // bytes
  bool fortran_order = false;    // the first axis varies fastest
  int64_t offset = 0;            // bytes before the first number
};

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Every number of the returned layout lies inside `file`. Errors name `source`.
ArrayLayout parse_npy(std::string_view file, const fs::path& source);

// The bytes that precede the numbers of a float32 array in C order.
std::string float32_npy_header(std::span<const int64_t> shape);

// Fills `out` from numbers that lie `stride` bytes apart. A double holds every float and every usable id exactly.
void decode(const Element& element, const char* first, int64_t stride, std::span<double> out);

}  // namespace elman::detail
