// One layer of a Form::kStacked cell, both directions and their projections included: the private ops _layer_forward
// and _layer_backward. Having the projections inside lets the pre-activations, and later their gradients, take their
// place in memory.
#pragma once

#include "dense.h"
#include "recurrence.h"

namespace elman::ops {

// The arguments of the private ops, already checked.
struct LayerCall {
  const CellRow& row;
  Tensor x;
  Tensors parameters{};  // for each direction W_ih, W_hh, and perhaps b_ih and b_hh
  Tensors states;        // the first ones, wide [directions, B, H]; those not given are undefined
  int64_t directions = 1;
  Tensor lengths, reset;
  bool reverse = false;
  bool batch_first = false;  // the order in memory of x, which the arrays between the passes share
  Precision precision = Precision::kExact;
  std::string_view algorithm;

  [[nodiscard]] at::TensorList parameters_of(int64_t direction) const {
    const size_t each = parameters.size() / directions;
    return at::TensorList(parameters).slice(direction * each, each);
  }
  [[nodiscard]] bool has_biases() const { return parameters_of(0).size() > 2; }

  // x, the parameters, and the states that are given.
  [[nodiscard]] Tensors operands() const;
};

// A list that may hold undefined tensors, as ops can take it: the others, and a bit for each place that has one.
struct SparseList {
  Tensors defined;
  int64_t places = 0;

  static SparseList of(const Tensors& tensors);
  static Tensors expand(at::TensorList defined, int64_t places, size_t size);
};

// Returns y, the last states and, if `save`, what backward needs.
Tensors call_layer_forward(const LayerCall& call, bool save);

// What call_layer_backward() returns. Those that are not wanted come back empty.
enum LayerGradient : std::uint8_t {
  kGradX,
  kGradInputWeights,      // [directions, ...], as are the next three
  kGradRecurrentWeights,  //
  kGradInputBiases,
  kGradRecurrentBiases,
  kGradStates,  // the first of them, which are always there
};

// `grads` are those of y and the last states; one at least is defined. `wanted` has a bit for each LayerGradient. With
// `consume`, nobody will read `saved` again, and backward overwrites it.
Tensors call_layer_backward(const LayerCall& call, at::TensorList saved, const Tensors& grads, int64_t wanted,
                            bool consume);

// The arguments that the two private ops share, as the dispatcher passes them.
#define ELMAN_LAYER_PARAMETERS                                                                                       \
  std::string_view cell, at::TensorList operands, int64_t given_states, int64_t directions,                          \
      const OptionalTensor &lengths, const OptionalTensor &reset, bool reverse, bool batch_first, int64_t precision, \
      std::string_view algorithm
#define ELMAN_LAYER_CALL \
  layer_call(cell, operands, given_states, directions, lengths, reset, reverse, batch_first, precision, algorithm)
LayerCall layer_call(ELMAN_LAYER_PARAMETERS);

}  // namespace elman::ops
