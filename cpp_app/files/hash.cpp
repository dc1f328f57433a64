#include "files/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <iomanip>

#include "files/errors.h"

namespace elman::detail {

uint64_t xxh3(std::span<const std::string_view> parts, uint64_t seed) {
  XXH3_state_t state = {};
  XXH3_64bits_reset_withSeed(&state, seed);
  for (const std::string_view part : parts) {
    XXH3_64bits_update(&state, part.data(), part.size());
  }
  return XXH3_64bits_digest(&state);
}

std::string in_hex(uint64_t hash) { return cat(std::hex, std::setfill('0'), std::setw(16), hash); }

}  // namespace elman::detail
