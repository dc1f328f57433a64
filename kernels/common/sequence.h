// How a kernel sees a batch of sequences.
//
// Kernels count steps in the order that the recurrence takes them. A reversed run works on views that start at the last
// time and have a negative stride. The ops reverse them for a scan, and a dense kernel does it itself
// (Group::in_order).
//
// A step is live, or else idle: it is padding, and leaves the state as it is. A cut is where `reset` zeroes the state.
#pragma once

#include "common/types.h"

namespace elman::kernels {

// A [steps, sequences, channels] array. Strides count elements, and may be zero or negative. No data means absent.
struct View {
  void* data = nullptr;
  int64_t step_stride = 0, sequence_stride = 0, channel_stride = 0;

  template <class T>
  [[nodiscard]] ELMAN_HOST_DEVICE T* at(int64_t step, int64_t sequence, int64_t channel) const {
    return static_cast<T*>(data) + (step * step_stride + sequence * sequence_stride + channel * channel_stride);
  }

  // The same array, with step `first` as step 0, and running backwards if `direction` is -1.
  template <class T>
  [[nodiscard]] ELMAN_HOST_DEVICE View from(int64_t first, int direction = 1) const {
    return {*this ? at<T>(first, 0, 0) : nullptr, direction * step_stride, sequence_stride, channel_stride};
  }

  // Whether every row of `channels` values is made of whole, aligned vectors of 16 bytes.
  [[nodiscard]] bool vectorized(int64_t value_bytes, int64_t channels) const {
    const auto places =
        reinterpret_cast<std::intptr_t>(data) | (step_stride | sequence_stride | channels) * value_bytes;
    return channel_stride == 1 && places % 16 == 0;
  }

  ELMAN_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
};

// A bias for each channel, stored in the inputs' type or, if `wide`, in the state's.
struct Bias {
  View values;
  bool wide = false;
};

// The sizes of a batch, which of its steps are padding, and where its states are reset.
struct BatchInfo {
  int64_t steps = 0, sequences = 0;
  View lengths;  // int64 [1, 1, sequences], optional; clamped to [0, steps]
  View reset;    // bool [time, sequences], optional; in the input's order even when reversed
  bool reverse = false;

  [[nodiscard]] ELMAN_HOST_DEVICE int64_t length(int64_t sequence) const {
    return lengths ? clamp(*lengths.at<int64_t>(0, 0, sequence), 0, steps) : steps;
  }
};

// For up to 16 adjacent steps of one sequence, a bit each for "idle" and for "cut before it".
class StepMask {
 public:
  static constexpr int kSteps = 16;

  StepMask() = default;
  ELMAN_HOST_DEVICE StepMask(unsigned idle, unsigned cuts) : bits_(idle | cuts << kSteps) {}
  ELMAN_HOST_DEVICE static StepMask all_idle() { return {(1U << kSteps) - 1, 0}; }

  [[nodiscard]] ELMAN_HOST_DEVICE bool idle(int i) const { return (bits_ >> i & 1) != 0; }
  [[nodiscard]] ELMAN_HOST_DEVICE bool cut_before(int i) const { return idle(kSteps + i); }
  [[nodiscard]] ELMAN_HOST_DEVICE bool any_cut() const { return bits_ >> kSteps != 0; }
  [[nodiscard]] ELMAN_HOST_DEVICE bool any() const { return bits_ != 0; }

 private:
  unsigned bits_ = 0;
};

// The padding and the cuts of one sequence. It may be asked about any step, inside the sequence or not.
class SequenceMask {
 public:
  ELMAN_HOST_DEVICE SequenceMask(const BatchInfo& batch, int64_t sequence)
      : SequenceMask(batch, sequence, batch.reverse) {}
  ELMAN_HOST_DEVICE SequenceMask(const BatchInfo& batch, int64_t sequence, bool reverse)
      : batch_(batch), sequence_(sequence), length_(batch.length(sequence)), reverse_(reverse) {}

  // Steps [begin, end) are live; the others are idle.
  [[nodiscard]] ELMAN_HOST_DEVICE int64_t begin() const { return reverse_ ? batch_.steps - length_ : 0; }
  [[nodiscard]] ELMAN_HOST_DEVICE int64_t end() const { return begin() + length_; }
  [[nodiscard]] ELMAN_HOST_DEVICE bool live(int64_t step) const { return step >= begin() && step < end(); }

  // Whether the state is zeroed on its way into `step`. Step batch.steps stands for h_n.
  [[nodiscard]] ELMAN_HOST_DEVICE bool cut_before(int64_t step) const {
    const int64_t time = reverse_ ? batch_.steps - step : step;
    return batch_.reset && time >= 0 && time < length_ && *batch_.reset.at<bool>(time, sequence_, 0);
  }

  // The mask of `count` steps from `first` on.
  [[nodiscard]] ELMAN_HOST_DEVICE StepMask step_mask(int64_t first, int count = StepMask::kSteps) const {
    const auto steps_before = [&](int64_t step) { return (1U << clamp(step - first, 0, StepMask::kSteps)) - 1; };
    const unsigned idle = steps_before(first + count) & (steps_before(begin()) | ~steps_before(end()));
    unsigned cuts = 0;
    if (batch_.reset) {
      ELMAN_UNROLL_BY_4
      for (int i = 0; i < count; ++i) cuts |= static_cast<unsigned>(cut_before(first + i)) << i;
    }
    return {idle, cuts};
  }

 private:
  const BatchInfo& batch_;
  int64_t sequence_, length_;
  bool reverse_;
};

}  // namespace elman::kernels
