// What every cell runs through: the private ops _forward and _backward. They allocate, handle empty inputs, and carry
// the autograd and Meta kernels; a Family supplies the shapes and the kernel calls of some cells.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "bridge.h"
#include "elman/ops.h"
#include "table.h"

namespace elman::ops {

class Arguments;
struct Named;

// The arguments of the private ops, already checked. Absent tensors are undefined.
struct Call {
  std::string_view cell;
  Tensors inputs;  // [T, B, .] each; or all of them side by side, in one tensor
  Tensors biases;  // of the last inputs
  Tensor weight, h0, lengths, reset;
  bool reverse = false, self_gate = false;
  bool batch_first = false;  // the order in memory of the outputs
  double scale = 1;
  std::string_view algorithm;

  // The input that has the outputs' type, and their number of steps and sequences.
  [[nodiscard]] const Tensor& main() const { return inputs.back(); }
  [[nodiscard]] at::TensorOptions wide() const { return main().options().dtype(state_type(main().scalar_type())); }

  [[nodiscard]] Tensors inputs_and_biases() const;

  // A new [T, B, width] tensor.
  [[nodiscard]] Tensor new_steps(const c10::SymInt& width) const;

  [[nodiscard]] kernels::BatchInfo batch() const { return batch_of(main(), lengths, reset, reverse); }
  [[nodiscard]] kernels::View steps_of(const Tensor& tensor) const { return view_of(tensor, reverse); }
  [[nodiscard]] kernels::Bias bias(size_t index) const;
};

struct Shapes {
  c10::SymInt output;               // the width of y
  std::vector<c10::SymInt> inputs;  // the width of each
  std::vector<c10::SymInt> state;

  // The inputs, or their gradients, one by one.
  [[nodiscard]] Tensors split(const Tensors& tensors) const;
};

struct Forward {
  Tensors inputs;  // one by one
  Tensor y, h_n;
  Tensors saved;  // none, unless backward will follow
};

// The results are allocated, but for those that nobody wants; `bias` is wide, with the biases' gradients end to end.
struct Backward {
  Tensors inputs, saved;
  Tensor grad_y, grad_h_n;  // the latter may be undefined
  Tensors grad_inputs;
  Tensor grad_bias, grad_weight, grad_h0;
};

class Family {
 public:
  virtual ~Family() = default;

  [[nodiscard]] virtual std::array<std::string_view, 2> algorithms() const = 0;
  // What "auto" means for inputs like x [T, B, .].
  [[nodiscard]] virtual std::string_view choose(const Tensor& x, int64_t hidden_size) const = 0;
  // Whether forward() and backward() get "auto" itself, and choose by more than choose() is told.
  [[nodiscard]] virtual bool takes_auto() const { return false; }

  // Of the recurrent weight, for a cell whose last input has this width. By default it is square.
  virtual void check_weight(const Arguments& arguments, const Named& weight, const c10::SymInt& width) const;
  // Of one sequence's state, from the widths of the first and the last input.
  [[nodiscard]] virtual std::vector<c10::SymInt> state_shape(const c10::SymInt& first,
                                                             const c10::SymInt& /*last*/) const {
    return {first};
  }

  // These two may get symbolic sizes, and do not depend on the algorithm.
  [[nodiscard]] virtual Shapes shapes(const Call& call) const = 0;
  [[nodiscard]] virtual Tensors new_saved(const Call& call, const Shapes& shapes) const = 0;

  // Whether backward() can leave out the gradient of an input.
  [[nodiscard]] virtual bool skips_gradients() const { return false; }

  // No size is zero, and the algorithm is a named one unless takes_auto().
  virtual void forward(const Call& call, const Forward& tensors) const = 0;
  virtual void backward(const Call& call, const Backward& tensors) const = 0;
};

// How many states to make room for, when one is saved every `interval` steps. Never below two: a compiler would treat
// a size of one as a special case, and compile again for longer inputs.
inline c10::SymInt checkpoints_for(const c10::SymInt& steps, int64_t interval) { return steps / interval + 2; }

// One for each kind of kernel that a row can name.
std::unique_ptr<Family> make_family(const CellRow& row, kernels::ScanCell cell);
std::unique_ptr<Family> make_family(const CellRow& row, kernels::DenseCell cell);
std::unique_ptr<Family> make_family(const CellRow& row, MatrixStateCell cell);

const Family& family_of(std::string_view cell);

// Runs the recurrence through the dispatcher.
Result recur(const Call& call);

// _forward returns y, h_n and, if `save`, what backward needs.
Tensors call_forward(const Call& call, bool save);

// _backward returns the gradients of each input, the biases, the weight and h0. Bit i of `wanted` stands for input i,
// and the next one for the weight; a gradient that is not wanted may come back empty.
Tensors call_backward(const Call& call, at::TensorList saved, const Tensor& grad_y, const Tensor& grad_h_n,
                      int64_t wanted);

// The arguments that the two private ops share, as the dispatcher passes them. The last `biases` of the tensors are the
// biases: they have no list of their own, because AOTInductor turns an empty list into None.
#define ELMAN_CALL_PARAMETERS                                                                             \
  std::string_view cell, at::TensorList tensors, int64_t biases, const OptionalTensor &weight,            \
      const OptionalTensor &h0, const OptionalTensor &lengths, const OptionalTensor &reset, bool reverse, \
      bool self_gate, bool batch_first, double scale, std::string_view algorithm
#define ELMAN_CALL                                                                                                  \
  Call {                                                                                                            \
    cell, {tensors.begin(), tensors.end() - biases}, {tensors.end() - biases, tensors.end()}, or_undefined(weight), \
        or_undefined(h0), or_undefined(lengths), or_undefined(reset), reverse, self_gate, batch_first, scale,       \
        algorithm                                                                                                   \
  }

inline Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }
inline OptionalTensor or_none(const Tensor& tensor) { return tensor.defined() ? OptionalTensor(tensor) : std::nullopt; }

}  // namespace elman::ops
