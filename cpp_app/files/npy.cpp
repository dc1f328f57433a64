#include "files/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

namespace elman::detail {
namespace {

// Reads the Python literal in the header, such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class Literal {
 public:
  Literal(std::string_view text, const fs::path& source) : text_(text), source_(source) {}

  bool accept(std::string_view token) {
    skip_space();
    const bool found = text_.starts_with(token);
    text_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      reject(cat("expected '", token, "'"));
    }
  }

  // Calls `item` for each member of a list that ends with `close`. A trailing comma is allowed.
  template <class Item>
  void list(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) {
        expect(close);
        return;
      }
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') {
      expect("'");
    }
    const std::string_view value = text_.substr(0, text_.find(quote));
    const bool printable = std::all_of(value.begin(), value.end(), [](char c) { return c >= ' ' && c <= '~'; });
    if (value.size() == text_.size() || !printable) {
      reject("a string does not end");
    }
    text_.remove_prefix(value.size() + 1);
    return value;
  }

  bool boolean() {
    if (accept("True")) {
      return true;
    }
    expect("False");
    return false;
  }

  int64_t size() {
    skip_space();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
    if (error != std::errc() || value < 0) {
      reject("the shape holds something other than a size");
    }
    text_.remove_prefix(end - text_.data());
    accept("L");  // Python 2
    return value;
  }

  [[noreturn]] void reject(const std::string& why) const { fail(source_, "the .npy header is damaged: ", why); }

 private:
  void skip_space() { text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size())); }

  std::string_view text_;
  const fs::path& source_;
};

Element parse_element(std::string_view descr, const fs::path& source) {
  constexpr std::array<std::string_view, 12> kTypes = {"f2", "f4", "f8", "i1", "i2", "i4",
                                                       "i8", "u1", "u2", "u4", "u8", "b1"};
  const std::string_view type = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  if (std::find(kTypes.begin(), kTypes.end(), type) == kTypes.end()) {
    fail(source, "the array has type '", descr, "'; expected float16, float32, float64, an integer type or bool");
  }
  return {.kind = type[0], .size = type[1] - '0', .big_endian = descr[0] == '>'};
}

// Returns the header's text, and sets `offset` to the first byte after it.
std::string_view header_text(std::string_view file, const fs::path& source, int64_t& offset) {
  if (!file.starts_with(kNpyMagic)) {
    fail(source,
         file.starts_with("PK") ? "is a zip or .npz archive; save one array with numpy.save" : "not a .npy file");
  }
  constexpr size_t kLengthAt = 8;
  if (file.size() < kLengthAt + sizeof(uint32_t)) {
    fail(source, "the file is truncated inside its .npy header");
  }
  const int version = static_cast<unsigned char>(file[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    fail(source, "has .npy format version ", version, "; expected 1, 2 or 3");
  }
  const size_t length_size = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, file.data() + kLengthAt, length_size);
  offset = static_cast<int64_t>(kLengthAt + length_size + length);
  if (offset > std::ssize(file)) {
    fail(source, "the file is truncated inside its .npy header");
  }
  return file.substr(kLengthAt + length_size, length);
}

struct Half {
  uint16_t bits;

  explicit operator double() const {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
    if (exponent == 31) {
      magnitude = fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
    }
    return (bits >> 15) != 0 ? -magnitude : magnitude;
  }
};

template <class T>
void decode_as(bool big_endian, const char* first, int64_t stride, std::span<double> out) {
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    std::array<char, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), first + i * stride, sizeof(T));
    if (big_endian) {
      std::reverse(bytes.begin(), bytes.end());
    }
    out[i] = static_cast<double>(std::bit_cast<T>(bytes));
  }
}

}  // namespace

ArrayLayout parse_npy(std::string_view file, const fs::path& source) {
  ArrayLayout layout;
  Literal header(header_text(file, source, layout.offset), source);
  std::optional<Element> element;
  std::optional<bool> fortran_order;
  bool has_shape = false;
  header.expect("{");
  header.list("}", [&] {
    const std::string_view key = header.string();
    header.expect(":");
    if (key == "descr") {
      if (header.accept("[")) {
        fail(source, "the array has named fields; expected plain numbers");
      }
      element = parse_element(header.string(), source);
    } else if (key == "fortran_order") {
      fortran_order = header.boolean();
    } else if (key == "shape" && !has_shape) {
      has_shape = true;
      header.expect("(");
      header.list(")", [&] { layout.shape.push_back(header.size()); });
    } else {
      header.reject(cat("unexpected key '", key, "'"));
    }
  });
  if (!element || !fortran_order || !has_shape) {
    header.reject("it lacks descr, fortran_order or shape");
  }
  layout.element = *element;
  layout.fortran_order = *fortran_order;

  if (std::find(layout.shape.begin(), layout.shape.end(), 0) != layout.shape.end()) {
    fail(source, "the array is empty: its shape is ", shape_text(layout.shape));
  }
  const int64_t available = std::ssize(file) - layout.offset;
  const size_t rank = layout.shape.size();
  layout.strides.resize(rank);
  int64_t bytes = element->size;
  bool overflowed = false;
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = *fortran_order ? i : rank - 1 - i;
    layout.strides[axis] = bytes;
    overflowed |= __builtin_mul_overflow(bytes, layout.shape[axis], &bytes);
  }
  if (overflowed || bytes > available) {
    fail(source, "the file is truncated: its header claims shape ", shape_text(layout.shape), " of ", element->size,
         "-byte numbers, but only ", available, " bytes follow");
  }
  return layout;
}

std::string float32_npy_header(std::span<const int64_t> shape) {
  std::string text = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (const int64_t size : shape) {
    text += cat(size, ", ");
  }
  text += ")}";
  // NumPy aligns the numbers to 64 bytes. Before the text come the magic, the version and the length; after it, '\n'.
  constexpr size_t kFraming = kNpyMagic.size() + 2 + 2 + 1;
  text.append(63 - (kFraming + text.size() + 63) % 64, ' ').push_back('\n');
  return cat(kNpyMagic, '\1', '\0', static_cast<char>(text.size() % 256), static_cast<char>(text.size() / 256), text);
}

void decode(const Element& element, const char* first, int64_t stride, std::span<double> out) {
  using Decoder = void (*)(bool, const char*, int64_t, std::span<double>);
  using BySize = std::array<Decoder, 4>;  // 1, 2, 4 and 8 bytes
  constexpr BySize kFloat = {nullptr, decode_as<Half>, decode_as<float>, decode_as<double>};
  constexpr BySize kSigned = {decode_as<int8_t>, decode_as<int16_t>, decode_as<int32_t>, decode_as<int64_t>};
  constexpr BySize kUnsigned = {decode_as<uint8_t>, decode_as<uint16_t>, decode_as<uint32_t>, decode_as<uint64_t>};
  const BySize& integers = element.kind == 'i' ? kSigned : kUnsigned;
  const BySize& decoders = element.is_integer() ? integers : kFloat;
  decoders.at(std::countr_zero(static_cast<uint64_t>(element.size)))(element.big_endian, first, stride, out);
}

}  // namespace elman::detail
