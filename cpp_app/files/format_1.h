// What it takes to read the checkpoints and saved states of release 0.1. Nothing is written this way.
//
//   "ELMANARC" | header size (u64) | header (JSON) | blobs, back to back | hash of the header and the blobs (u64)
//
// The header has "kind", "format_version" and "blobs" (their sizes), beside whatever the kind adds.
#pragma once

#include "files/archive.h"
#include "files/hash.h"

namespace elman::detail::format_1 {

inline constexpr std::string_view kMagic = "ELMANARC";

// Of the checksum, and of the fingerprints by which such a file names its model and its data.
class Hash {
 public:
  Hash& add(std::string_view bytes);
  [[nodiscard]] uint64_t value() const { return value_; }
  [[nodiscard]] std::string hex() const { return in_hex(value_); }

 private:
  uint64_t value_ = 0;
};

// Its tensors have only their bytes, and their order says which is which.
Archive read_archive(ArchiveReader& reader);

}  // namespace elman::detail::format_1
