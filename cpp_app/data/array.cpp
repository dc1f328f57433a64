#include "data/array.h"

#include <algorithm>
#include <numeric>

#include "files/format_1.h"
#include "files/hash.h"

namespace elman::detail {

Array Array::npy(const fs::path& path) {
  Array array(path);
  array.layout_ = parse_npy(array.file_->bytes(), path);
  return array;
}

Array Array::raw(const fs::path& path, int64_t element_size) {
  Array array(path);
  const int64_t bytes = std::ssize(array.file_->bytes());
  if (bytes % element_size != 0) {
    fail(path, "its ", bytes, " bytes are not a whole number of ", element_size, "-byte ids");
  }
  array.layout_ = {{.kind = 'u', .size = element_size}, {bytes / element_size}, {element_size}};
  return array;
}

void Array::set_axes(Axes axes) {
  axes_ = axes;
  const std::array present = {axes.sequences, axes.steps, axes.width};
  for (size_t axis = 0, in_file = 0; axis < present.size(); ++axis) {
    sizes_[axis] = present[axis] ? layout_.shape.at(in_file) : 1;
    strides_[axis] = present[axis] ? layout_.strides.at(in_file++) : 0;
  }
}

void Array::divide_rows(std::span<const int64_t> lengths) {
  const int64_t rows = std::reduce(lengths.begin(), lengths.end());
  if (shape().size() != 2 || shape()[0] != rows) {
    fail(path(), "has shape ", shape_text(shape()), "; for its lengths, expected ", rows, " rows");
  }
  set_axes({.steps = true, .width = true});
  sizes_[0] = std::ssize(lengths);
  sizes_[1] = std::ranges::max(lengths);
  std::exclusive_scan(lengths.begin(), lengths.end(), std::back_inserter(first_rows_), int64_t{0});
}

// In Fortran order the columns lie far apart. One read for each pays where its steps are many, and close together.
bool Array::reads_by_column() const {
  constexpr int64_t kFewestSteps = 256;
  constexpr int64_t kWidestStride = 64;
  return layout_.fortran_order && file_->bytes().size() > MappedFile::kResidentBytes && steps() >= kFewestSteps &&
         strides_[1] <= kWidestStride;
}

void Array::read_columns(int64_t offset, int64_t steps) const {
  const auto [sequence_stride, step_stride, column_stride] = strides_;
  column_bytes_.resize((steps - 1) * step_stride + element().size);
  column_.resize(steps);
  for (int64_t column = 0; column < width(); ++column) {
    file_->read_at(offset + column * column_stride, column_bytes_);
    decode(element(), column_bytes_.data(), step_stride, column_);
    for (int64_t step = 0; step < steps; ++step) {
      values_[step * width() + column] = column_[step];
    }
  }
}

std::span<const double> Array::read(const Piece& piece) const {
  const auto [sequence_stride, step_stride, column_stride] = strides_;
  values_.resize(piece.size() * width());
  if (values_.empty()) {
    return {};
  }
  const int64_t offset =
      layout_.offset + piece.sequence * sequence_stride + row_of(piece.sequence, piece.begin) * step_stride;
  if (reads_by_column()) {
    read_columns(offset, piece.size());
    return values_;
  }
  // In Fortran order the piece is spread over all of the file, and the next sequence lies on the same pages.
  if (!layout_.fortran_order) {
    file_->will_read(offset, (piece.size() - 1) * step_stride + (width() - 1) * column_stride + element().size);
  }
  const char* first = file_->bytes().data() + offset;
  if (width() == 1) {
    decode(element(), first, step_stride, values_);
  } else {
    for (int64_t step = 0; step < piece.size(); ++step) {
      decode(element(), first + step * step_stride, column_stride, std::span(values_).subspan(step * width(), width()));
    }
  }
  return values_;
}

std::string Array::place(int64_t sequence, int64_t step, int64_t column) const {
  const std::string row =
      axes_.steps ? cat(axes_.sequences ? cat("sequence ", sequence, ", ") : "", "row ", row_of(sequence, step))
                  : cat("row ", sequence);
  return axes_.width ? cat(row, ", column ", column) : row;
}

std::string Array::fingerprint(Coverage coverage) const {
  constexpr size_t kSamples = 64;
  const size_t size = file_->bytes().size();
  std::vector<char> buffer(coverage == Coverage::kSampled ? 4096 : 1 << 18);
  const auto block_at = [&](size_t offset) {
    const std::span block = std::span(buffer).first(std::min(buffer.size(), size - offset));
    file_->read_at(offset, block);
    return bytes_of(block);
  };
  const auto of_blocks = [&](auto hash, size_t count, auto offset_of) {
    hash.add(shape_text(shape()));
    for (size_t i = 0; i < count; ++i) {
      hash.add(block_at(offset_of(i)));
    }
    return hash.hex();
  };
  if (coverage == Coverage::kSampled) {
    return of_blocks(format_1::Hash(), kSamples, [&](size_t i) { return i * size / kSamples; });
  }
  return of_blocks(Hash(), (size + buffer.size() - 1) / buffer.size(), [&](size_t i) { return i * buffer.size(); });
}

std::string joint_fingerprint(Coverage coverage, std::string_view first, std::string_view second) {
  return coverage == Coverage::kSampled ? format_1::Hash().add(first).add(second).hex()
                                        : Hash().add(first).add(second).hex();
}

}  // namespace elman::detail
