// What one pack of units computes in a round, forward and backward, for any dense cell. The kernels move the data, and
// call
//
//   prepare(loaded, mask)  for all that needs no product,
//   advance(products)      for the next message, by the shortest way,
//   finish()               for the rest, and what the round stores.
#pragma once

#include <algorithm>

#include "common/strip.h"
#include "dense/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// One direction and head of a sweep.
struct Group {
  int index, direction, head;
  bool reverse;

  ELMAN_DEVICE Group(const DenseSweep& sweep, int group)
      : index(group),
        direction(group >= sweep.heads ? 1 : 0),
        head(group - direction * sweep.heads),
        reverse(sweep.batch.reverse != (direction == 1)) {}

  // A [T, B, H] array in the order in which the sweep visits its steps.
  template <class T>
  [[nodiscard]] ELMAN_DEVICE View in_order(const DenseSweep& sweep, const GroupedView& array) const {
    const View view = array.of<T>(index);
    return reverse == sweep.backward ? view : view.from<T>(sweep.batch.steps - 1, -1);
  }

  // The sweep's matrix, as [products, rows, columns].
  template <class T>
  [[nodiscard]] ELMAN_DEVICE View matrix(const DenseSweep& sweep) const {
    const View weight = sweep.parameters[direction].weight.of<T>(head);
    return sweep.backward ? View{weight.data, weight.step_stride, weight.channel_stride, weight.sequence_stride}
                          : weight;
  }
};

// Forward, round r takes step r - 1, and round 0 only sends the first h. Backward, round r undoes step T - 1 - r, and
// round T only adds the last product to the gradient of the first h.
ELMAN_DEVICE int step_of(const DenseSweep& sweep, int round) {
  return sweep.backward ? sweep.steps() - 1 - round : round - 1;
}

// What the masks say about one round of one sequence.
class RoundMask {
 public:
  RoundMask() = default;

  // The round's step is at `place` in the mask, which must reach one step further.
  ELMAN_DEVICE RoundMask(StepMask step_mask, int place)
      : bits_((step_mask.idle(place) ? kIdle : 0) | (step_mask.cut_before(place + 1) ? kCut : 0)) {}

  ELMAN_DEVICE RoundMask(const DenseSweep& sweep, const Group& group, int round, int64_t sequence)
      : RoundMask(SequenceMask(sweep.batch, sequence, group.reverse).step_mask(step_of(sweep, round), 2), 0) {}

  // There is no step: it is padding, or lies outside the sequence.
  [[nodiscard]] ELMAN_DEVICE bool idle() const { return (bits_ & kIdle) != 0; }
  // The states are zeroed after the step.
  [[nodiscard]] ELMAN_DEVICE bool cut() const { return (bits_ & kCut) != 0; }

 private:
  static constexpr int kIdle = 1, kCut = 2;
  std::uint16_t bits_ = kIdle;
};

// Forces a value to be computed here. The GPU's compiler would move that after the wait for the products, onto the
// critical path.
template <class V>
ELMAN_DEVICE V pinned(V values) {
#ifdef __CUDACC__
  if constexpr (sizeof(values[0]) == 4) return V::each([&](int i) { return ptx::pinned(values[i]); });
#endif
  return values;
}

// All that biases add to one of a group's pre-activations.
template <class T, class V>
ELMAN_DEVICE V bias_of(const DenseSweep& sweep, DenseLayout layout, const Group& group, int value, Channels channels) {
  const DenseParameters& parameters = sweep.parameters[group.direction];
  channels.first += group.head * sweep.units;
  const int product = layout.product_of_value(value);
  const V of_input = value < layout.inputs ? load_bias<T, V>(parameters.input_biases[value], channels) : V(0);
  return product < 0 ? of_input : of_input + load_bias<T, V>(parameters.product_biases[product], channels);
}

// The [T, B, H] arrays that a pass loads and stores, in the order of prepare() and finish().
template <int kLoads, int kStores>
struct Streams {
  GroupedView loads[kLoads], stores[kStores];
};

template <template <class> class Cell, class T, class Pack, bool kIsBackward>
class PassBase {
 public:
  using Stored = T;
  using V = Pack;
  static constexpr bool kBackward = kIsBackward;
  ELMAN_HOST_DEVICE static constexpr DenseLayout layout() { return Cell<V>::kLayout; }
  static constexpr int kProducts = layout().products, kValues = layout().values();
  static constexpr int kUnsaved = layout().unsaved(), kStates = layout().states;
  static constexpr int kRows = layout().rows(kBackward), kParts = layout().parts(kBackward);
  static constexpr int kLoads = layout().loads(kBackward), kStores = layout().stores(kBackward);
  static constexpr int kFirstRound = kBackward ? 0 : 1;  // that loads and stores; there are T of those

  using Io = Streams<kLoads, kStores>;
  using Carried = Array<V, kStates>;
  using Products = Array<V, kRows>;
  using Message = Array<V, kParts>;

  // Backward finds the biases in what was saved, and needs only those of the other values.
  static constexpr int kBiased = kBackward ? kUnsaved : kValues;
  using Biases = Array<V, kValues>;

  ELMAN_DEVICE static Biases load_biases(const DenseSweep& sweep, const Group& group, Channels channels) {
    Biases biases{};
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) {
      if (i < kBiased) biases[i] = bias_of<T, V>(sweep, layout(), group, i, channels);
    }
    return biases;
  }

  // What a sequence carries from round to round. A kernel may swap it, to take several sequences through one pass.
  Carried carried{};

  // Loads it: from carry_in before round 0, and later from where suspend() left it.
  ELMAN_DEVICE void start(int round, int64_t sequence, Channels channels) {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kStates; ++i) {
      carried[i] = wide_row(round > 0 ? sweep_.carry_out[i] : sweep_.carry_in[i], sequence, channels).or_zero();
    }
  }

  ELMAN_DEVICE void suspend(int64_t sequence, Channels channels) {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kStates; ++i) wide_row(sweep_.carry_out[i], sequence, channels).store(0, carried[i]);
  }

 protected:
  // The addition makes the GPU wait for the biases here. At their first use, it would wait for later loads too.
  ELMAN_DEVICE PassBase(const DenseSweep& sweep, const Group& group, const Biases& biases)
      : sweep_(sweep), group_(group.index) {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) biases_[i] = biases[i] + V(0);
    cell_.option = sweep.option;
  }

  [[nodiscard]] ELMAN_DEVICE Strip<Wide<T>, V> wide_row(const GroupedView& array, int64_t sequence,
                                                        Channels channels) const {
    return {array.first, sequence, channels, group_ * array.group_stride};
  }

  const DenseSweep& sweep_;
  int group_;
  Biases biases_;
  Cell<V> cell_;
  RoundMask mask_;
};

template <template <class> class Cell, class T, class V>
class ForwardPass : public PassBase<Cell, T, V, false> {
  using Base = PassBase<Cell, T, V, false>;
  using Base::biases_, Base::cell_, Base::mask_;

 public:
  using Base::carried, Base::layout, Base::kValues, Base::kUnsaved, Base::kStates, Base::kLoads, Base::kStores;

  static typename Base::Io streams(const DenseSweep& sweep) {
    typename Base::Io io{.loads = {}, .stores = {sweep.y}};
    for (int i = 0; i < kLoads; ++i) io.loads[i] = sweep.inputs[i];
    for (int i = kUnsaved; i < kValues; ++i) io.stores[1 + i - kUnsaved] = sweep.z[i];
    for (int i = 0; i < kStates; ++i) io.stores[kStores - kStates + i] = sweep.old[i];
    return io;
  }

  ELMAN_DEVICE ForwardPass(const DenseSweep& sweep, const Group& group, const typename Base::Biases& biases)
      : Base(sweep, group, biases) {}

  ELMAN_DEVICE void prepare(const Array<V, kLoads>& inputs, RoundMask mask) {
    mask_ = mask;
    z_ = biases_;
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kLoads; ++i) z_[i] = pinned(z_[i] + inputs[i]);
    cell_.prepare(z_);
  }

  ELMAN_DEVICE typename Base::Message advance(const typename Base::Products& products) {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Base::kRows; ++i)
      z_[layout().value_of_product(i)] = z_[layout().value_of_product(i)] + products[i];
    old_ = carried;
    const Array<V, kStates> reached = cell_.forward(z_, old_);
    h_ = reached[0];
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kStates; ++i) {
      const V without_step = mask_.cut() ? V(0) : old_[i];
      carried[i] = mask_.idle() || mask_.cut() ? without_step : reached[i];
    }
    return {carried[0]};
  }

  ELMAN_DEVICE Array<V, kStores> finish() const {
    Array<V, kStores> stored;
    stored[0] = mask_.idle() ? V(0) : cell_.output(h_);
    Array<V, kValues> z = z_;
    Array<V, kStates> old = old_;
    cell_.save(z, old, [](V value) { return widen<V>(narrow<T>(value)); });
    ELMAN_UNROLL_EVERYWHERE
    for (int i = kUnsaved; i < kValues; ++i) stored[1 + i - kUnsaved] = z[i];
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kStates; ++i) stored[kStores - kStates + i] = i == 0 && mask_.idle() ? V(0) : old[i];
    return stored;
  }

 private:
  Array<V, kValues> z_{};
  Array<V, kStates> old_{};
  V h_{};
};

template <template <class> class Cell, class T, class V>
class BackwardPass : public PassBase<Cell, T, V, true> {
  using Base = PassBase<Cell, T, V, true>;
  using Base::biases_, Base::cell_, Base::mask_, Base::sweep_;

 public:
  using Base::carried, Base::layout, Base::kValues, Base::kUnsaved, Base::kStates, Base::kLoads, Base::kStores;

  static typename Base::Io streams(const DenseSweep& sweep) {
    typename Base::Io io;
    for (int i = 0; i < kValues; ++i) io.loads[i] = i < kUnsaved ? sweep.inputs[i] : sweep.z[i];
    for (int i = kFirstRead; i < kStates; ++i) io.loads[kValues + i - kFirstRead] = sweep.old[i];
    io.loads[kLoads - 1] = sweep.y;
    for (int i = 0; i < kValues; ++i) io.stores[i] = sweep.grad_z[i];
    return io;
  }

  Array<V, kValues> sums{};  // of grad_z, over all rounds and sequences so far

  ELMAN_DEVICE BackwardPass(const DenseSweep& sweep, const Group& group, const typename Base::Biases& biases)
      : Base(sweep, group, biases) {}

  ELMAN_DEVICE void start(int round, int64_t sequence, Channels channels) {
    Base::start(round, sequence, channels);
    if (round == 0) return;
    const auto kept = this->wide_row(sweep_.grad_sums, sequence, channels);
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) sums[i] = kept[i];
  }

  // This object sums the gradients over all the sequences that it has served. The first one stored gets that total and
  // the others zero, since only the sum over the batch matters.
  ELMAN_DEVICE void suspend(int64_t sequence, Channels channels) {
    Base::suspend(sequence, channels);
    const auto kept = this->wide_row(sweep_.grad_sums, sequence, channels);
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) kept.store(i, sums[i]);
    sums = {};
  }

  ELMAN_DEVICE void prepare(const Array<V, kLoads>& loaded, RoundMask mask) {
    mask_ = mask;
    Array<V, kValues> z;
    Array<V, kStates> old{};
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) z[i] = i < kUnsaved ? loaded[i] + biases_[i] : loaded[i];
    ELMAN_UNROLL_EVERYWHERE
    for (int i = kFirstRead; i < kStates; ++i) old[i] = loaded[kValues + i - kFirstRead];
    cell_.restore(z, old);
    cell_.prepare(z);
    from_y_ = cell_.through_output(cell_.forward(z, old)[0], loaded[kLoads - 1]);
  }

  ELMAN_DEVICE typename Base::Message advance(const typename Base::Products& products) {
    carried[0] = carried[0] + products[0];
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kStates; ++i) carried[i] = mask_.cut() ? V(0) : carried[i];
    Array<V, kStates> grad_new = carried;
    grad_new[0] = grad_new[0] + from_y_;

    const auto [grad_z, grad_old] = cell_.backward(grad_new);
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) grad_z_[i] = mask_.idle() ? V(0) : grad_z[i];
    grad_old_ = grad_old;
    typename Base::Message message;
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Base::kParts; ++i) message[i] = grad_z_[layout().value_of_product(i)];
    return message;
  }

  ELMAN_DEVICE Array<V, kStores> finish() {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kStates; ++i) carried[i] = mask_.idle() ? carried[i] : grad_old_[i];
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < kValues; ++i) sums[i] = sums[i] + grad_z_[i];
    return grad_z_;
  }

 private:
  static constexpr int kFirstRead = layout().reads_h ? 0 : 1;  // of the old states

  Array<V, kValues> grad_z_{};
  Array<V, kStates> grad_old_{};
  V from_y_{};
};

// One group's streams, each indexed by round.
template <class Pass>
class GroupStreams {
  using T = typename Pass::Stored;
  using V = typename Pass::V;

 public:
  ELMAN_DEVICE GroupStreams(const DenseSweep& sweep, const typename Pass::Io& io, const Group& group)
      : steps_(sweep.steps()) {
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Pass::kLoads; ++i) loads_[i] = group.in_order<T>(sweep, io.loads[i]);
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Pass::kStores; ++i) stores_[i] = group.in_order<T>(sweep, io.stores[i]);
  }

  // A whole round, straight from and to memory, for kernels with nothing to overlap. The caller may have the
  // round's loads at hand.
  ELMAN_DEVICE typename Pass::Message run_round(Pass& pass, int round, int64_t sequence, Channels channels,
                                                RoundMask mask, const typename Pass::Products& products,
                                                const V* at_hand = nullptr) const {
    const int index = round - Pass::kFirstRound;
    Array<V, Pass::kLoads> loaded{};
    if (!mask.idle()) {
      ELMAN_UNROLL_EVERYWHERE
      for (int i = 0; i < Pass::kLoads; ++i)
        loaded[i] = at_hand != nullptr ? at_hand[i] : Strip<T, V>(loads_[i], sequence, channels)[index];
    }
    pass.prepare(loaded, mask);
    const auto message = pass.advance(products);
    const auto stored = pass.finish();
    if (index < 0 || index >= steps_) return message;
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Pass::kStores; ++i) {
      if (stores_[i]) Strip<T, V>(stores_[i], sequence, channels).store(index, stored[i]);
    }
    return message;
  }

  [[nodiscard]] bool has_contiguous_rows() const {
    const auto is_contiguous = [](const View& view) { return !view || view.channel_stride == 1; };
    return std::ranges::all_of(loads_, is_contiguous) && std::ranges::all_of(stores_, is_contiguous);
  }

  ELMAN_DEVICE void prefetch_round(int round, int64_t sequence, int64_t channel) const {
    const int index = round - Pass::kFirstRound;
    if (index < 0 || index >= steps_) return;
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Pass::kLoads; ++i) prefetch(loads_[i].template at<T>(index, sequence, channel));
  }

 private:
  View loads_[Pass::kLoads], stores_[Pass::kStores];
  int steps_;
};

// Calls visitor(std::type_identity<Pass>{}) with the sweep's pass.
template <template <class> class Cell, class T, class V, class Visitor>
Status visit_pass(const DenseSweep& sweep, const Visitor& visitor) {
  return sweep.backward ? visitor(std::type_identity<BackwardPass<Cell, T, V>>{})
                        : visitor(std::type_identity<ForwardPass<Cell, T, V>>{});
}

// These two are for the kernels that keep the matrix on chip, which take every type but float64.
template <class Visitor>
Status visit_on_chip_type(DType dtype, const Visitor& visitor) {
  return dtype == DType::kFloat32 ? visitor(float{}) : visit_16_bit(dtype, visitor);
}

template <template <class> class Cell, int kWidth, class Visitor>
Status visit_pass_on_chip(const DenseSweep& sweep, const Visitor& visitor) {
  return visit_on_chip_type(sweep.dtype,
                            [&]<class T>(T) { return visit_pass<Cell, T, PackOf<T, kWidth>>(sweep, visitor); });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
