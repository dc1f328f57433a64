// Replacing files, and zip checksums.

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <future>

#include "files/output_file.h"
#include "files/zip.h"
#include "helpers.h"

namespace elman::detail {
namespace {

using test::throws;

void replace(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

TEST(AtomicFile, WritesThroughALinkWhoseFileDoesNotExistYet) {
  const test::TemporaryFolder folder;
  fs::create_symlink("second", folder.path() / "first");
  fs::create_symlink("real", folder.path() / "second");
  replace(folder.path() / "first", "new");
  EXPECT_TRUE(fs::is_symlink(folder.path() / "first") && fs::is_symlink(folder.path() / "second"));
  EXPECT_EQ(MappedFile(folder.path() / "real").bytes(), "new");

  fs::create_symlink("loop", folder.path() / "loop");
  EXPECT_TRUE(throws("symbolic links", [&] { replace(folder.path() / "loop", "new"); }));
}

TEST(AtomicFile, ASecondWriterIsRefusedAndDisturbsNothing) {
  const test::TemporaryFolder folder;
  const fs::path path = folder.write("file", "old");
  AtomicFile first(path);
  first.append("new");
  EXPECT_TRUE(throws("another process is writing it", [&] { replace(path, "other"); }));
  first.commit();
  EXPECT_EQ(MappedFile(path).bytes(), "new");
}

// A writer that opens the partial file just before another renames it must not take that file for its own.
TEST(AtomicFile, CompetingWritersNeverTruncateACommittedFile) {
  const test::TemporaryFolder folder;
  const fs::path path = folder.write("file", "whole");
  std::atomic<bool> done = false;
  const auto compete = [&] {
    while (!done) {
      static_cast<void>(throws("another process", [&] { check_writable(path); }));
    }
  };
  const std::array rivals = {std::async(std::launch::async, compete), std::async(std::launch::async, compete)};
  int damaged = 0;
  for (int commits = 0; commits < 100;) {
    commits += throws("another process", [&] { replace(path, "whole"); }) ? 0 : 1;
    damaged += fs::file_size(path) == 5 ? 0 : 1;
  }
  done = true;
  EXPECT_EQ(damaged, 0);
}

TEST(Reservation, HoldsUntilItIsDestroyedAndLeavesNoFile) {
  const test::TemporaryFolder folder;
  for (int turn = 0; turn < 2; ++turn) {
    const Reservation first(folder.path() / "out");
    EXPECT_TRUE(throws("another process", [&] { const Reservation second(folder.path() / "." / "out"); }));
  }
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Zip, ADirectoryThatIsCutShortIsAnError) {
  const MappedFile file(fs::path(ELMAN_RELEASE_DIR) / "sensor.pt");
  const std::string_view bytes = file.bytes();
  EXPECT_EQ(stored_checksums(bytes, "file").at("byteorder"), 0x19e33d85);  // the CRC-32 of "little"
  EXPECT_TRUE(throws("cut short", [&] { stored_checksums(bytes.substr(bytes.size() - 200), "file"); }));
  EXPECT_TRUE(throws("cut short", [&] { stored_checksums("PK", "file"); }));
}

}  // namespace
}  // namespace elman::detail
