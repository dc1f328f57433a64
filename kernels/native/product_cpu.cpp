#include "common/cpu/panel.h"
#include "common/for_each.h"
#include "native/jobs.h"

namespace elman::kernels {
namespace {

using V = Pack<float>;
constexpr int kRows = kPanelPacks * V::kWidth;
static_assert(kRows == panel_rows(kTarget) && kNativeRowMultiple % V::kWidth == 0);

// Stored is one pack of a panel, as it lies in memory.
template <class Stored>
Status multiply(const PackedProduct& job, const Context& context) {
  const int64_t panels = ceil_div(job.outputs, kRows);
  return in_parallel(context, panels, job.rows * job.inputs * kPanelPacks, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t first = panel * kRows;
      multiply_all(
          job.rows, ceil_div(job.outputs - first, V::kWidth),
          PanelProduct<V, Stored>{.panel = static_cast<const Stored*>(job.panels) + panel * job.inputs * kPanelPacks,
                                  .columns = job.inputs,
                                  .vectors = job.x,
                                  .products = job.y.at<float>(0, 0, first),
                                  .pitch = job.y.sequence_stride,
                                  .bias = job.bias == nullptr ? nullptr : job.bias + first});
    }
  });
}

}  // namespace

template <>
Status execute<kTarget>(const PackedProduct& job, const Context& context) {
  if (job.dtype == DType::kFloat32) return multiply<V>(job, context);
  return visit_16_bit(job.dtype, [&]<class T>(T) { return multiply<Array<T, V::kWidth>>(job, context); });
}

}  // namespace elman::kernels
