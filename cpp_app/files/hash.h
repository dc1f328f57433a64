// XXH3's 64 bits, to tell files apart and to find damage. They are no defence against forgery.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace elman::detail {

// Of the parts, back to back.
uint64_t xxh3(std::span<const std::string_view> parts, uint64_t seed = 0);

std::string in_hex(uint64_t hash);

// Of a list of strings. Each one's hash seeds the next, so where they end counts too.
class Hash {
 public:
  Hash& add(std::string_view bytes) {
    value_ = xxh3({&bytes, 1}, value_);
    return *this;
  }

  [[nodiscard]] std::string hex() const { return in_hex(value_); }

 private:
  uint64_t value_ = 0;
};

}  // namespace elman::detail
