// Replacing files atomically, with one writer at a time.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "files/file.h"

namespace elman::detail {

// A file that exists only while this object holds its lock. One that a crash left behind is taken over.
class LockedFile {
 public:
  // Throws an Error that names `blamed` if another process or thread holds it.
  LockedFile(fs::path path, const fs::path& blamed);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  [[nodiscard]] int descriptor() const { return file_->get(); }

  // Keeps the file, under another name. False, with errno set, if that fails.
  [[nodiscard]] bool rename(const fs::path& target);

 private:
  fs::path path_;  // empty after rename()
  std::optional<Descriptor> file_;
};

// Reserves `path` for a job that writes it many times. A second job on the same path is refused.
class Reservation {
 public:
  explicit Reservation(const fs::path& path);

 private:
  LockedFile lock_;
};

// A file that takes the place of `path` on commit(). Until then, and after any failure or crash, `path` is untouched.
class AtomicFile {
 public:
  explicit AtomicFile(const fs::path& path);

  void append(std::string_view bytes);
  void write_at(int64_t offset, std::string_view bytes);
  void resize(int64_t size);
  void commit();

 private:
  void check(bool succeeded) const;

  fs::path path_;       // as the user spelled it
  fs::path target_;     // with symbolic links followed
  LockedFile partial_;  // it has a fixed name, so that crashes leave one such file and not many
  int64_t end_ = 0;
};

// Whether two paths lead to one file, which need not exist yet.
bool same_file(const fs::path& first, const fs::path& second);

// Throws if writing `output` would replace one of `others`.
void check_distinct(const fs::path& output, std::initializer_list<fs::path> others);

// Throws now what writing `output` would throw after the work.
inline void check_writable(const fs::path& output) { const AtomicFile trial(output); }

}  // namespace elman::detail
