#include "projection/gemm.h"

#include <memory>

#include "common/cpu/for_each.h"
#include "common/cpu/panel.h"

namespace elman::kernels {
namespace {

using V = Pack<float>;

constexpr int64_t kPanelColumns = int64_t{kPanelPacks} * V::kWidth;  // of b and out
// A block of b is packed once and stays in L2, while blocks of a's rows pass by.
constexpr int64_t kBlockDepth = 256, kBlockColumns = 384 / kPanelColumns * kPanelColumns, kBlockRows = 96;

struct Span {
  int64_t first, count;
};

template <class Function>
void for_blocks(Span whole, int64_t size, const Function& function) {
  for (int64_t done = 0; done < whole.count; done += size) {
    function(Span{whole.first + done, std::min(size, whole.count - done)});
  }
}

// One thread's part of the product.
class Worker {
 public:
  Worker(const CpuGemm& job, Span columns)
      : job_(job),
        panel_size_(std::min(job.depth, kBlockDepth) * kPanelPacks),
        panels_(std::make_unique_for_overwrite<V[]>(ceil_div(std::min(columns.count, kBlockColumns), kPanelColumns) *
                                                    panel_size_)) {}

  void multiply(Span all_rows, Span all_columns) {
    for_blocks(all_columns, kBlockColumns, [&](Span columns) {
      for_blocks({0, job_.depth}, kBlockDepth, [&](Span depth) {
        pack_b(depth, columns);
        for_blocks(all_rows, kBlockRows, [&](Span rows) { multiply_block(rows, columns, depth); });
      });
    });
  }

 private:
  void pack_b(Span depth, Span columns) {
    const View transpose{job_.b.at<float>(0, depth.first, columns.first), 0, job_.b.channel_stride,
                         job_.b.sequence_stride};
    for (int64_t pack = 0; pack * V::kWidth < columns.count; ++pack) {
      fill_pack(transpose, pack_at(pack * V::kWidth, V::kWidth, columns.count), depth.count,
                &panels_[pack / kPanelPacks * panel_size_ + pack % kPanelPacks]);
    }
  }

  // The columns of a transposed `a` lie far apart, and would fight for a few sets of the cache, so they are copied.
  View block_of_a(Span rows, Span depth) {
    const View block{job_.a.at<float>(0, rows.first, depth.first), 0, job_.a.sequence_stride, job_.a.channel_stride};
    if (block.sequence_stride != 1 || block.channel_stride <= kCopyPitch) return block;
    if (!copy_) copy_ = std::make_unique_for_overwrite<float[]>(kBlockDepth * kCopyPitch);
    for (int64_t i = 0; i < depth.count; ++i) {
      const float* const ahead = block.at<float>(0, 0, std::min(i + 8, depth.count - 1));
      for (int64_t row = 0; row < rows.count; row += 16) prefetch(ahead + row);
      std::copy_n(block.at<float>(0, 0, i), rows.count, &copy_[i * kCopyPitch]);
    }
    return {copy_.get(), 0, 1, kCopyPitch};
  }

  void multiply_block(Span rows, Span columns, Span depth) {
    const View a = block_of_a(rows, depth);
    for_blocks({0, rows.count}, kPanelVectors, [&](Span few) {
      for_blocks({0, columns.count}, kPanelColumns, [&](Span panel) {
        multiply_tile(few.count, panel.count,
                      {.panel = &panels_[panel.first / kPanelColumns * panel_size_],
                       .columns = depth.count,
                       .vectors = {a.at<float>(0, few.first, 0), 0, a.sequence_stride, a.channel_stride},
                       .products = job_.out + (rows.first + few.first) * job_.pitch + columns.first + panel.first,
                       .pitch = job_.pitch,
                       .adds = depth.first > 0});
      });
    });
  }

  // A tile that does not end with a whole pack goes by way of one that does.
  static void multiply_tile(int64_t rows, int64_t columns, const PanelProduct<V>& product) {
    if (columns % V::kWidth == 0) return multiply_up_to(rows, columns / V::kWidth, product);
    float tile[kPanelVectors][kPanelColumns];
    multiply_up_to(rows, ceil_div(columns, V::kWidth),
                   PanelProduct<V>{product.panel, product.columns, product.vectors, tile[0], kPanelColumns});
    for (int64_t row = 0; row < rows; ++row) {
      float* const to = product.products + row * product.pitch;
      for (int64_t i = 0; i < columns; ++i) to[i] = product.adds ? to[i] + tile[row][i] : tile[row][i];
    }
  }

  static constexpr int64_t kCopyPitch = kBlockRows + 16;

  const CpuGemm& job_;
  int64_t panel_size_;
  std::unique_ptr<V[]> panels_;
  std::unique_ptr<float[]> copy_;
};

}  // namespace

// Threads share the longer side of `out`, in whole tiles, so the result does not depend on their number.
template <>
Status execute<kTarget>(const CpuGemm& job, const Context& context) {
  const bool by_rows = job.rows >= job.columns;
  const int64_t longer = std::max(job.rows, job.columns), shorter = std::min(job.rows, job.columns);
  const int64_t each = by_rows ? 4 * kPanelVectors : kPanelColumns;
  const int64_t cost = each * shorter * job.depth / V::kWidth / 2;
  return in_parallel(context, ceil_div(longer, each), cost, [&](int64_t begin, int64_t end) {
    const Span share{begin * each, std::min(end * each, longer) - begin * each}, other{0, shorter};
    Worker(job, by_rows ? other : share).multiply(by_rows ? share : other, by_rows ? other : share);
  });
}

}  // namespace elman::kernels
