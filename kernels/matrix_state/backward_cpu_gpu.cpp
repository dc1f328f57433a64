// The parts of a backward chunk that take all its steps at once. D_t is the gradient of the state that leaves step t.
#include "matrix_state/slots.h"
#include "matrix_state/tasks.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {
namespace {

ELMAN_HOST_DEVICE int groups_of(const Chunk& chunk) { return chunk.capacity / kKeyGroup; }

// The gradient of w_t is D_t k_t. This is its part that does not wait for the serial steps.
template <class T>
struct SeedTask {
  using V = SlotPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Channels channels) const {
    const Slots<Wide<T>> slots(chunk, sequence, channels);
    const int step = static_cast<int>(row);
    const V seed = slots.gradient_times(
        step, slots.dot_grad_state(chunk.key_row(step)),
        [&](int later) { return slots.get(Workspace::kGradRead, later) * slots.dot_key(later, step); },
        [](int) { return V(0); });
    slots.put(Workspace::kGradValue, step, seed);
  }
};

// The gradient of keep_t is D_t times the state that enters step t. That state is a sum over the earlier keys; a task
// takes a group of them, and carries their products with D back through the chunk. The group's own gradients of w are
// then complete too, and go to grad_gate for finish_gradients. One more task does the same for the chunk's first state.
template <class T>
struct KeepTermsTask {
  using V = SlotPack<T>;
  using Group = Array<V, kKeyGroup>;
  static constexpr bool kFewThreads = true;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t group, int64_t sequence, Channels channels) const {
    const Slots<Wide<T>> slots(chunk, sequence, channels);
    const int first = static_cast<int>(group) * kKeyGroup;
    if (first >= chunk.steps) {
      pass_state(slots);
      return;
    }
    Group keeps, writes, products, own;
    ELMAN_UNROLL
    for (int i = 0; i < kKeyGroup; ++i) {
      keeps[i] = slots.keep(first + i);
      writes[i] = slots.w(first + i);
      products[i] = slots.dot_grad_state(chunk.key_row(first + i));
    }

    // Takes the products back through a group of steps. Nothing is stored between them, so their loads overlap.
    const auto pass = [&](int begin, auto own_group) {
      constexpr bool kOwn = decltype(own_group)::value;
      Group terms;
      ELMAN_UNROLL
      for (int place = kKeyGroup - 1; place >= 0; --place) {
        const int step = begin + place;
        const Segment segment = slots.segment(step);
        const V keep = slots.keep(step);
        const V read = slots.get(Workspace::kGradRead, step), probe = slots.get(Workspace::kGradProbe, step);
        V term = 0;
        ELMAN_UNROLL
        for (int i = 0; i < (kOwn ? place + 1 : kKeyGroup); ++i) {
          const V product = unless_cut_after(segment, step, products[i]) + read * slots.dot_key(step, first + i);
          if (kOwn && i == place) {
            own[i] = product;
          } else {
            term = first + i >= segment.begin ? keeps[i] * term + writes[i] * product : term;
            products[i] = keep * product + probe * slots.dot_key(chunk.key_row(step), first + i);
          }
        }
        terms[place] = term;
      }
      store_terms(slots, group, begin, terms);
    };
    ELMAN_KEEP_LOOP
    for (int begin = (chunk.steps - 1) / kKeyGroup * kKeyGroup; begin > first; begin -= kKeyGroup) {
      pass(begin, std::false_type{});
    }
    pass(first, std::true_type{});

    const auto grad_gate = slots.strip(chunk.cell.trace.grad_gate);
    ELMAN_UNROLL
    for (int i = 0; i < kKeyGroup; ++i) {
      if (first + i < chunk.steps) grad_gate.store(chunk.first + first + i, own[i]);
    }
  }

 private:
  ELMAN_DEVICE static V unless_cut_after(Segment segment, int step, V product) {
    return segment.end == step + 1 && !segment.to_state ? V(0) : product;
  }

  ELMAN_DEVICE void store_terms(const Slots<Wide<T>>& slots, int64_t group, int begin, const Group& terms) const {
    const auto to = slots.strip(chunk.keep_terms);
    ELMAN_UNROLL
    for (int i = 0; i < kKeyGroup; ++i) to.store(group * chunk.capacity + begin + i, terms[i]);
  }

  ELMAN_DEVICE void pass_state(const Slots<Wide<T>>& slots) const {
    V product = slots.strip(chunk.overlap)[0];
    ELMAN_KEEP_LOOP
    for (int begin = (chunk.steps - 1) / kKeyGroup * kKeyGroup; begin >= 0; begin -= kKeyGroup) {
      Group terms;
      ELMAN_UNROLL
      for (int place = kKeyGroup - 1; place >= 0; --place) {
        const int step = begin + place;
        terms[place] = unless_cut_after(slots.segment(step), step, product) +
                       slots.get(Workspace::kGradRead, step) * slots.dot_state(step);
        product = slots.keep(step) * terms[place] +
                  slots.get(Workspace::kGradProbe, step) * slots.dot_state(chunk.key_row(step));
      }
      store_terms(slots, groups_of(chunk), begin, terms);
    }
  }
};

// The gradient of the dot product of step t's query or key with an earlier key s: a sum over the slots of what step t
// asks of w_s. A task takes one t and a group of s, and writes each result where both of its vectors will find it.
template <class T>
struct PairsTask {
  using R = Wide<T>;
  using V = SlotPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Team team) const {
    const int step = static_cast<int>(row) / groups_of(chunk),
              first = static_cast<int>(row) % groups_of(chunk) * kKeyGroup;
    if (first > step) return;

    Array<V, 2 * kKeyGroup> parts{};  // of the query, then of the key
    for (const Channels channels : Share<V>(team, step < chunk.steps ? chunk.cell.slots : 0)) {
      const Slots<R> slots(chunk, sequence, channels);
      const int begin = slots.segment(step).begin;
      const V read = slots.get(Workspace::kGradRead, step), probe = slots.get(Workspace::kGradProbe, step);
      const V read_earlier = read * slots.keep(step);
      V decay = slots.decay_from(first / kKeyGroup + 1, step);
      ELMAN_UNROLL
      for (int i = kKeyGroup - 1; i >= 0; --i) {
        const int key = first + i < step ? first + i : step;
        const V w = slots.w(key), keep = slots.keep(key), left = w * decay;
        const bool earlier = key < step && key >= begin;
        parts[i] = parts[i] + (earlier ? read_earlier * left : (first + i == step ? read * w : V(0)));
        parts[kKeyGroup + i] = parts[kKeyGroup + i] + (earlier ? probe * left : V(0));
        decay = earlier ? decay * keep : decay;
      }
    }

    team.use_totals(parts, [&](int i, R weight) {
      if (first + i % kKeyGroup > step) return;
      const int asking = i < kKeyGroup ? step : chunk.key_row(step), key = chunk.key_row(first + i % kKeyGroup);
      const T stored = narrow<T>(V(weight))[0];
      *chunk.weights.at<T>(asking, sequence, key) = stored;
      *chunk.weights.at<T>(key, sequence, asking) = stored;
    });
  }
};

// A row for each step that the chunk has room for, and one more for the decay.
template <class T>
struct FinishTask {
  using V = SlotPack<T>;
  static constexpr int kWidth = V::kWidth;
  Chunk chunk;

  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Channels channels) const {
    const Slots<Wide<T>> slots(chunk, sequence, channels);
    const int step = static_cast<int>(row);
    if (step == chunk.capacity) {
      slots.put_decay();
      return;
    }

    V of_read = 0, of_probe = 0, written = 0;
    if (step < chunk.steps) {
      const Segment segment = slots.segment(step);
      const V keep = slots.keep(step), left = slots.decay_from(0, step),
              grad_value = slots.get(Workspace::kGradValue, step);
      of_read = segment.from_state ? slots.get(Workspace::kGradRead, step) * keep * left : V(0);
      of_probe = segment.from_state ? slots.get(Workspace::kGradProbe, step) * left : V(0);
      written = slots.written(step);

      const auto grad_gate = slots.strip(chunk.cell.trace.grad_gate);
      const V grad_leak = grad_gate[chunk.first + step] * slots.scale() * slots.get(Workspace::kV, step);
      const V slope = keep * slots.get(Workspace::kLeak, step);
      grad_gate.store(chunk.first + step, segment.live ? slope * (grad_keep(slots, step) - grad_leak) : V(0));
      slots.strip(chunk.cell.trace.grad_value).store(chunk.first + step, grad_value);
    }
    const auto of_state = slots.template strip<T>(chunk.weights, chunk.state_row());
    of_state.store(step, of_read);
    of_state.store(chunk.key_row(step), of_probe);
    slots.template strip<T>(chunk.weights, chunk.grad_state_row()).store(chunk.key_row(step), written);
  }

 private:
  [[nodiscard]] ELMAN_DEVICE V grad_keep(const Slots<Wide<T>>& slots, int step) const {
    const Segment segment = slots.segment(step);
    const auto terms = slots.strip(chunk.keep_terms);
    V sum = segment.from_state ? terms[groups_of(chunk) * chunk.capacity + step] : V(0);
    ELMAN_UNROLL
    for (int group = 0; group < kMatrixChunk / kKeyGroup; ++group) {
      if (group < segment.begin / kKeyGroup || group * kKeyGroup >= step) continue;
      const V earlier = group * kKeyGroup < segment.begin ? V(0) : sum * slots.decay_within(group, step);
      sum = earlier + terms[group * chunk.capacity + step];
    }
    return sum;
  }
};

}  // namespace

Status seed_gradients(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<SeedTask>(chunk, chunk.cell, chunk.steps, chunk.cell.slots, context);
}

Status sum_keep_terms(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<KeepTermsTask>(chunk, chunk.cell, ceil_div(chunk.steps, kKeyGroup) + 1, chunk.cell.slots,
                                         context);
}

Status weigh_pairs(const Chunk& chunk, const Context& context) {
  return for_each_row_of<PairsTask>(chunk, chunk.cell, int64_t{chunk.capacity} * groups_of(chunk), chunk.cell.slots,
                                    context);
}

Status finish_gradients(const Chunk& chunk, const Context& context) {
  return for_each_pack_of<FinishTask>(chunk, chunk.cell, chunk.capacity + 1, chunk.cell.slots, context);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
