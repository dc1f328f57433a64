#include "dense/panels.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Real>
Panels<Real>::Panels(const View& blocks, int64_t height, int64_t width, int rows, int parts)
    : row_packs_(rows * ceil_div(height, V::kWidth)),
      columns_(parts * round_up(width, V::kWidth)),
      last_padding_(columns_ / parts - width),
      packs_(std::make_unique_for_overwrite<V[]>(count() * columns_ * kPanelPacks)) {
  const int64_t part_columns = columns_ / parts;
  for (int64_t pack = 0; pack < row_packs_; ++pack) {
    for (int part = 0; part < parts; ++part) {
      V* to = &packs_[(pack / kPanelPacks * columns_ + part * part_columns) * kPanelPacks + pack % kPanelPacks];
      fill_pack(blocks.from<Real>(pack % rows + part), pack_at(pack / rows * V::kWidth, V::kWidth, height), width, to);
      for (int64_t column = width; column < part_columns; ++column) to[column * kPanelPacks] = 0;
    }
  }
}

template <class Real>
void Panels<Real>::multiply(int64_t begin, int64_t end, bool last_first, int64_t count, const View& vectors,
                            V* products) const {
  for (int64_t i = begin; i < end; ++i) {
    const int64_t panel = last_first ? begin + end - 1 - i : i;
    multiply_all(count, row_packs_ - panel * kPanelPacks,
                 PanelProduct<V>{.panel = &packs_[panel * columns_ * kPanelPacks],
                                 .columns = columns_ - last_padding_,
                                 .vectors = vectors,
                                 .products = reinterpret_cast<Real*>(products + panel * kPanelPacks),
                                 .pitch = row_packs_ * V::kWidth});
  }
}

template class Panels<float>;
template class Panels<double>;

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
