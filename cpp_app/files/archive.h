// The container of checkpoints and saved stream states: a safetensors file, which holds data only, never code.
//
//   header size (u64) | header (JSON: each tensor's dtype, shape and data_offsets) | the tensors, back to back
//
// The header's "__metadata__" has "kind", "format_version" and, as JSON text, whatever the kind adds under "header".
// The last tensor is "checksum": the XXH3 of every byte before it.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "files/errors.h"

namespace elman::detail {

struct ArchivedTensor {
  std::string name;
  std::string dtype;  // as safetensors spells it, such as "F32"
  std::vector<int64_t> shape;
  std::string_view bytes;  // perhaps not aligned
};

struct Archive {
  static constexpr int kFormatVersion = 2;

  nlohmann::json header;
  std::vector<ArchivedTensor> tensors;
  int format_version = kFormatVersion;
};

// `kind` is "checkpoint" or "stream state".
void write_archive(const char* kind, Archive archive, const std::function<void(std::string_view)>& sink);

// Of any format version so far. The tensors point into `bytes`, and are in the order of their names. Errors name
// `source`.
Archive read_archive(const char* kind, std::string_view bytes, const fs::path& source);

// What reading takes in every format version.
struct ArchiveReader {
  const char* kind;
  std::string_view rest;
  const fs::path& source;

  std::string_view take(uint64_t size);
  uint64_t take_number();
  void check_kind(const nlohmann::json& found, int format_version) const;
  // All that is left must be this checksum.
  void check_end(uint64_t checksum);
};

}  // namespace elman::detail
