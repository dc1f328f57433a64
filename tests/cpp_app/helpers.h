#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "elman/error.h"

namespace elman::test {

// Succeeds if `work` throws an `Expected` whose message holds `words`.
template <class Expected = Error, class Work>
::testing::AssertionResult throws(std::string_view words, Work work) {
  try {
    work();
  } catch (const Expected& error) {
    const bool found = std::string_view(error.what()).find(words) != std::string_view::npos;
    return ::testing::AssertionResult(found) << "it threw: " << error.what();
  }
  return ::testing::AssertionFailure() << "it did not throw";
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = ::testing::TempDir() + "elman-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  [[nodiscard]] std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace elman::test
