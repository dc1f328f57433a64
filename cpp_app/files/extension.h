// What a file's name says of its format.
#pragma once

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace elman::detail {

// In any letter case.
inline bool has_extension(const std::filesystem::path& path, std::initializer_list<std::string_view> extensions) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::find(extensions, extension) != extensions.end();
}

inline bool names_a_table(const std::filesystem::path& path) {
  return has_extension(path, {".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods"});
}

}  // namespace elman::detail
