// Random numbers as a function of a counter, so that a checkpoint needs to hold no generator.
#pragma once

#include <cstdint>

namespace elman::detail {

// One step of SplitMix64: a bijection in which every input bit reaches every output bit. A resumed run's order of data
// depends on its values, so it can never change.
constexpr uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr uint64_t mix(uint64_t a, uint64_t b) { return mix(mix(a) ^ b); }

}  // namespace elman::detail
