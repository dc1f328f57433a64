#include "files/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace elman::detail {
namespace {

fs::path resolved(const fs::path& path) {
  return blaming(path, [&] {
    fs::path target = fs::weakly_canonical(fs::absolute(path));  // throws at a loop of links
    while (fs::is_symlink(target)) {                             // it stops at a link whose file does not exist yet
      target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target));
    }
    return target;
  });
}

// A rename would replace a device such as /dev/null with a regular file.
fs::path replaceable(const fs::path& path) {
  fs::path target = resolved(path);
  if (fs::exists(target) && !fs::is_regular_file(target)) {
    fail(path, "cannot be written: it is not a regular file");
  }
  if (!fs::is_directory(target.parent_path())) {
    fail(path, "cannot be written: its folder does not exist");
  }
  return target;
}

fs::path partial_name(const fs::path& target) { return target.string() + ".partial"; }

fs::path lock_name(const fs::path& target) {
  return target.parent_path() / cat('.', target.filename().string(), ".lock");
}

bool is_at(const Descriptor& file, const fs::path& path) {
  struct stat opened = {};
  struct stat named = {};
  return ::fstat(file.get(), &opened) == 0 && ::lstat(path.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

}  // namespace

// Between open() and flock(), the last holder may have renamed the file. It is then that writer's finished output.
LockedFile::LockedFile(fs::path path, const fs::path& blamed) : path_(std::move(path)) {
  do {
    file_.emplace(path_, O_WRONLY | O_CREAT | O_NOFOLLOW, blamed);
    if (::flock(file_->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      fail(blamed, "another process is writing it");
    }
  } while (!is_at(*file_, path_));
}

LockedFile::~LockedFile() {
  if (!path_.empty()) {
    ::unlink(path_.c_str());
  }
}

bool LockedFile::rename(const fs::path& target) {
  if (::rename(path_.c_str(), target.c_str()) != 0) {
    return false;
  }
  path_.clear();
  return true;
}

Reservation::Reservation(const fs::path& path) : lock_(lock_name(replaceable(path)), path) {}

AtomicFile::AtomicFile(const fs::path& path)
    : path_(path), target_(replaceable(path)), partial_(partial_name(target_), path) {
  resize(0);
  if (struct stat old = {}; ::stat(target_.c_str(), &old) == 0) {
    ::fchmod(partial_.descriptor(), (old.st_mode & ACCESSPERMS) | S_IWUSR);  // a private file stays private
  }
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) {
    fail(path_, "cannot be written: ", last_system_error());
  }
}

void AtomicFile::append(std::string_view bytes) {
  write_at(end_, bytes);
  end_ += std::ssize(bytes);
}

void AtomicFile::write_at(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(partial_.descriptor(), bytes.data(), bytes.size(), offset);
    check(written >= 0 || errno == EINTR);
    if (written > 0) {
      bytes.remove_prefix(written);
      offset += written;
    }
  }
}

void AtomicFile::resize(int64_t size) { check(::ftruncate(partial_.descriptor(), size) == 0); }

void AtomicFile::commit() {
  check(::fsync(partial_.descriptor()) == 0);
  check(partial_.rename(target_));
  // Makes the rename survive a power cut. Not every file system can, and the file is whole either way.
  ::fsync(Descriptor(target_.parent_path(), O_RDONLY | O_DIRECTORY, path_).get());
}

bool same_file(const fs::path& first, const fs::path& second) { return resolved(first) == resolved(second); }

void check_distinct(const fs::path& output, std::initializer_list<fs::path> others) {
  for (const fs::path& other : others) {
    if (!other.empty() && (same_file(other, output) || same_file(other, partial_name(resolved(output))))) {
      fail(output, "writing it would overwrite another of this command's files");
    }
  }
}

}  // namespace elman::detail
