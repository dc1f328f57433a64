// A dense cell's matrix on the CPU, packed once for multiplying it by a few vectors at a time.
#pragma once

#include <memory>

#include "common/cpu/panel.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Real>
class Panels {
 public:
  using V = Pack<Real>;

  // `blocks` is [rows * parts, height, width], and either `rows` or `parts` is 1. Its blocks are padded with zeros to
  // whole packs. They lie side by side, or else are stacked with their packs of rows interleaved.
  Panels(const View& blocks, int64_t height, int64_t width, int rows, int parts);

  [[nodiscard]] int64_t count() const { return ceil_div(row_packs_, kPanelPacks); }
  [[nodiscard]] int64_t bytes_each() const { return columns_ * kPanelPacks * kRegisterBytes; }
  [[nodiscard]] int64_t row_packs() const { return row_packs_; }
  [[nodiscard]] int64_t column_packs() const { return columns_ / V::kWidth; }

  // The rows of panels [begin, end). `vectors` is [1, count, columns], with the padding between its parts, and
  // `products` is [count, row_packs()].
  void multiply(int64_t begin, int64_t end, bool last_first, int64_t count, const View& vectors, V* products) const;

 private:
  int64_t row_packs_, columns_, last_padding_;
  std::unique_ptr<V[]> packs_;
};

extern template class Panels<float>;
extern template class Panels<double>;

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
