// Between a PackedSequence's data [N, .] and padded sequences [T, B, .], longest first.
#pragma once

#include <string_view>

#include "bridge.h"

namespace elman::ops {

class Packing {
 public:
  // Checks that `batch_sizes` describes the rows of `data`. Errors name `op`.
  Packing(std::string_view op, const Tensor& data, const Tensor& batch_sizes);

  // On the data's device.
  [[nodiscard]] const Tensor& lengths() const { return lengths_; }

  // Padding gets copies of other rows. Whatever is done between the two must give it no part in results or gradients.
  [[nodiscard]] Tensor pad(const Tensor& data) const;
  [[nodiscard]] Tensor pack(const Tensor& padded) const;

 private:
  int64_t steps_ = 0, sequences_ = 0;
  Tensor lengths_;
  Tensor rows_, places_;  // the row of the data for each of the T B places, and the place of each row
};

}  // namespace elman::ops
