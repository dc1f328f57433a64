// Reading files through a memory map.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "files/errors.h"

namespace elman::detail {

template <class T>
std::string_view bytes_of(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// A file descriptor that closes itself.
class Descriptor {
 public:
  // Throws an Error that names `blamed` if the file does not open.
  Descriptor(const fs::path& path, int flags, const fs::path& blamed);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

// A regular file that is not empty, mapped for reading. One thread at a time.
class MappedFile {
 public:
  explicit MappedFile(fs::path path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

  // Files up to this size stay in memory once read.
  static constexpr size_t kResidentBytes = size_t{8} << 20;

  // Copies bytes without mapping them, for reads that are spread over a large file.
  void read_at(size_t offset, std::span<char> out) const;

  // Announces a read within these bytes, and unmaps the pages of earlier reads elsewhere. They would otherwise grow the
  // resident set to the size of the file.
  void will_read(size_t offset, size_t extent) const;

 private:
  fs::path path_;
  Descriptor file_;
  void* address_ = nullptr;
  size_t size_ = 0;
  mutable std::span<char> resident_;
};

}  // namespace elman::detail
