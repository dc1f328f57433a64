// A fast 64-bit hash that tells files apart and finds damage. It is no defence against forgery.
//
// Checkpoints and saved states hold its values, so it can never change.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <iomanip>
#include <string>
#include <string_view>

#include "files/errors.h"

namespace elman::detail {

static_assert(std::endian::native == std::endian::little, "the file formats are read and written as little-endian");

// One step of SplitMix64: a bijection in which every input bit reaches every output bit.
constexpr uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr uint64_t mix(uint64_t a, uint64_t b) { return mix(mix(a) ^ b); }

class Hash {
 public:
  Hash& add(std::string_view bytes) {
    value_ = mix(value_ ^ bytes.size());
    for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + at, std::min(sizeof word, bytes.size() - at));
      value_ = mix(value_ ^ word);
    }
    return *this;
  }

  // Several times as quick on long input, because four chains run side by side. Its values are not those of add().
  Hash& add_bulk(std::string_view bytes) {
    std::array<uint64_t, 4> chains = {0, 1, 2, 3};
    for (; bytes.size() >= sizeof chains; bytes.remove_prefix(sizeof chains)) {
      for (size_t i = 0; i < chains.size(); ++i) {
        uint64_t word = 0;
        std::memcpy(&word, bytes.data() + i * sizeof word, sizeof word);
        chains[i] = mix(chains[i] ^ word);
      }
    }
    return add({reinterpret_cast<const char*>(chains.data()), sizeof chains}).add(bytes);
  }

  [[nodiscard]] uint64_t value() const { return value_; }
  [[nodiscard]] std::string hex() const { return cat(std::hex, std::setfill('0'), std::setw(16), value_); }

 private:
  uint64_t value_ = 0;
};

}  // namespace elman::detail
