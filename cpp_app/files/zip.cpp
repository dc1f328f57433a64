#include "files/zip.h"

#include <cstring>

namespace elman::detail {

// The offsets are those of the end record, its zip64 form and the central directory in PKWARE's APPNOTE.
std::unordered_map<std::string, uint32_t> stored_checksums(std::string_view file, const fs::path& source) {
  const auto bytes = [&](size_t at, size_t size) {
    if (at > file.size() || size > file.size() - at) {
      fail(source, "the file is damaged: its zip directory is cut short");
    }
    return file.substr(at, size);
  };
  const auto number = [&](size_t at, size_t size) {
    uint64_t value = 0;
    std::memcpy(&value, bytes(at, size).data(), size);
    return value;
  };

  const size_t end = file.rfind("PK\5\6");
  const bool zip64 = bytes(end - 20, 4) == "PK\6\7";
  std::unordered_map<std::string, uint32_t> checksums;
  for (size_t at = zip64 ? number(number(end - 12, 8) + 48, 8) : number(end + 16, 4); bytes(at, 4) == "PK\1\2";) {
    const std::string_view name = bytes(at + 46, number(at + 28, 2));
    checksums.emplace(name.substr(name.find('/') + 1), number(at + 16, 4));
    at += 46 + name.size() + number(at + 30, 2) + number(at + 32, 2);
  }
  return checksums;
}

}  // namespace elman::detail
