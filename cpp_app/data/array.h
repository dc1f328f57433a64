// An array on disk, read in small pieces whatever its type, order and size.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "files/file.h"
#include "files/npy.h"

namespace elman::detail {

// Consecutive steps of one sequence.
struct Piece {
  int64_t sequence = 0;
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
};

// Every array is seen as [sequences, steps, width]. These are the axes that its file has; the others have size 1.
struct Axes {
  bool sequences = false;
  bool steps = false;
  bool width = false;
};

// How much of a file its fingerprint reads. Checkpoints of release 0.1 hold the sampled kind, which misses most edits.
enum class Coverage { kEveryByte, kSampled };

// The fingerprint of two parts, with the hash that goes with that coverage.
std::string joint_fingerprint(Coverage coverage, std::string_view first, std::string_view second);

class Array {
 public:
  static Array npy(const fs::path& path);
  // A file with no header: one axis of little-endian unsigned integers.
  static Array raw(const fs::path& path, int64_t element_size);

  [[nodiscard]] const fs::path& path() const { return file_->path(); }
  [[nodiscard]] const Element& element() const { return layout_.element; }
  [[nodiscard]] const std::vector<int64_t>& shape() const { return layout_.shape; }

  // Names the file's axes, which must be as many as it has. The methods below need this first.
  void set_axes(Axes axes);
  // In the place of set_axes(), for a file [rows, width] that holds sequences of these lengths end to end.
  void divide_rows(std::span<const int64_t> lengths);
  [[nodiscard]] const Axes& axes() const { return axes_; }
  [[nodiscard]] int64_t sequences() const { return sizes_[0]; }
  [[nodiscard]] int64_t steps() const { return sizes_[1]; }
  [[nodiscard]] int64_t width() const { return sizes_[2]; }

  // The piece's [steps, width] values, valid until the next read.
  [[nodiscard]] std::span<const double> read(const Piece& piece) const;

  // Calls `visit(step, row)` for each step of a piece of any size.
  template <class Visit>
  void for_each_row(const Piece& piece, Visit visit) const {
    const int64_t block = 1 + (int64_t{1} << (reads_by_column() ? 19 : 14)) / width();
    for (int64_t begin = piece.begin; begin < piece.end; begin += block) {
      const int64_t end = std::min(begin + block, piece.end);
      const std::span<const double> values = read({piece.sequence, begin, end});
      for (int64_t step = begin; step < end; ++step) {
        visit(step, values.subspan((step - begin) * width(), width()));
      }
    }
  }

  // For example "sequence 2, row 17, column 0". All count from 0, as NumPy does.
  [[nodiscard]] std::string place(int64_t sequence, int64_t step, int64_t column) const;

  [[nodiscard]] std::string fingerprint(Coverage coverage) const;

 private:
  explicit Array(const fs::path& path) : file_(std::make_unique<MappedFile>(path)) {}

  [[nodiscard]] int64_t row_of(int64_t sequence, int64_t step) const {
    return first_rows_.empty() ? step : first_rows_[sequence] + step;
  }
  [[nodiscard]] bool reads_by_column() const;
  void read_columns(int64_t offset, int64_t steps) const;

  std::unique_ptr<MappedFile> file_;
  ArrayLayout layout_;
  Axes axes_;
  std::array<int64_t, 3> sizes_ = {};
  std::array<int64_t, 3> strides_ = {};
  std::vector<int64_t> first_rows_;  // of each sequence, after divide_rows()
  mutable std::vector<double> values_;
  mutable std::vector<char> column_bytes_;
  mutable std::vector<double> column_;
};

}  // namespace elman::detail
