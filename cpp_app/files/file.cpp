#include "files/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace elman::detail {

Descriptor::Descriptor(const fs::path& path, int flags, const fs::path& blamed)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (number_ < 0) {
    fail(blamed, "cannot be opened: ", last_system_error());
  }
}

Descriptor::~Descriptor() { ::close(number_); }

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
MappedFile::MappedFile(fs::path path) : path_(std::move(path)), file_(path_, O_RDONLY | O_NONBLOCK, path_) {
  struct stat status = {};
  if (::fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail(path_, S_ISDIR(status.st_mode) ? "is a folder, not a file" : "is not a regular file");
  }
  if (status.st_size == 0) {
    fail(path_, "the file is empty");
  }
  size_ = static_cast<size_t>(status.st_size);
  address_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (address_ == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr): the system's macro
    fail(path_, "cannot be mapped: ", last_system_error());
  }
}

MappedFile::~MappedFile() { ::munmap(address_, size_); }

void MappedFile::read_at(size_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count == 0 || (count < 0 && errno != EINTR)) {
      fail(path_, "cannot be read: ", count == 0 ? "it has become shorter" : last_system_error());
    }
    if (count > 0) {
      out = out.subspan(count);
      offset += count;
    }
  }
}

void MappedFile::will_read(size_t offset, size_t extent) const {
  constexpr size_t kHugePage = size_t{2} << 20;  // one page fault can map all of the huge page around its address
  if (size_ <= kResidentBytes) {
    return;
  }
  const size_t skew = reinterpret_cast<uintptr_t>(address_) % kHugePage;
  const size_t begin = std::max((skew + offset) / kHugePage * kHugePage, skew) - skew;
  const size_t end = std::min(((skew + offset + extent) / kHugePage + 1) * kHugePage - skew, size_);
  const std::span<char> pages = {static_cast<char*>(address_) + begin, end - begin};
  if (pages.data() != resident_.data() || pages.size() != resident_.size() || pages.size() > kResidentBytes) {
    ::madvise(resident_.data(), resident_.size(), MADV_DONTNEED);
    resident_ = pages;
  }
}

}  // namespace elman::detail
