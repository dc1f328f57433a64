// Copies that add or drop padding, and gathers of rows. On the GPU, ATen's take several times as long as the memory
// does.
#pragma once

#include "bridge.h"

namespace elman::ops {

// Copies what the two have in common, and zeroes the rest of `to`. They have the same type, and the same number of
// dimensions, which is at most four.
void copy_padded(const Tensor& to, const Tensor& from);

// A contiguous copy, cut or padded with zeros to these sizes.
Tensor resized(const Tensor& from, at::IntArrayRef sizes);

// rows.index_select(0, index), for a matrix and a contiguous index that is within it.
Tensor gather_rows(const Tensor& rows, const Tensor& index);

}  // namespace elman::ops
