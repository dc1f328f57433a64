#include "files/format_1.h"

#include <algorithm>
#include <cstring>

#include "files/mix.h"

namespace elman::detail::format_1 {

Hash& Hash::add(std::string_view bytes) {
  value_ = mix(value_ ^ bytes.size());
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof word, bytes.size() - at));
    value_ = mix(value_ ^ word);
  }
  return *this;
}

Archive read_archive(ArchiveReader& reader) {
  reader.take(kMagic.size());
  const std::string_view header = reader.take(reader.take_number());
  Archive archive{.header = nlohmann::json::parse(header), .tensors = {}, .format_version = 1};
  reader.check_kind(archive.header.at("kind"), archive.header.at("format_version"));
  Hash hash;
  hash.add(header);
  for (const uint64_t size : archive.header.at("blobs")) {
    hash.add(archive.tensors.emplace_back().bytes = reader.take(size));
  }
  reader.check_end(hash.value());
  return archive;
}

}  // namespace elman::detail::format_1
