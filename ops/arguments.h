// Checking a public op's arguments, and turning them into a Call. Sizes may be symbolic throughout.
#pragma once

#include "recurrence.h"

namespace elman::ops {

struct Named {
  const char* name;
  Tensor tensor;
};

// The arguments that every op ends with.
struct Sequence {
  OptionalTensor h0, lengths, reset;
  bool reverse;
  std::string_view algorithm;
};

using Types = at::ArrayRef<at::ScalarType>;

// Errors name the op, the argument, what was expected and what came.
class Arguments {
 public:
  // `main` is the [T, B, .] argument that sets the device and the type.
  Arguments(std::string_view op, Named main, bool may_be_complex = false);

  [[nodiscard]] at::ScalarType type() const { return main_.tensor.scalar_type(); }
  [[nodiscard]] c10::SymInt steps() const { return main_.tensor.sym_size(0); }
  [[nodiscard]] c10::SymInt sequences() const { return main_.tensor.sym_size(1); }

  void expect_dimensions(const Named& argument, int64_t dimensions) const;
  void expect(const Named& argument, c10::SymIntArrayRef shape, Types types) const;
  // To [T, B, width].
  void expect_broadcast(const Named& argument, const c10::SymInt& width, Types types) const;

  // The first size of an argument that has `dimensions` of them.
  [[nodiscard]] c10::SymInt rows(const Named& argument, int64_t dimensions) const;

  // A call without inputs, biases and weight. `state` is the shape of one sequence's; the scan runs in `scan_type`.
  [[nodiscard]] Call call(std::string_view cell, const Sequence& sequence, c10::SymIntArrayRef state,
                          at::ScalarType scan_type) const;

 private:
  void expect_type(const Named& argument, Types types) const;
  void expect_device(const Named& argument) const;
  [[nodiscard]] Tensor lengths_on_device(const Tensor& given) const;

  std::string_view op_;
  Named main_;
};

// [T, B, .] as [B, T, .] and back, if that is the order in memory.
Tensor in_memory_order(const Call& call, const Tensor& tensor);

// Zeroes the padding of a tensor in memory order. A matrix product would spread its NaNs into the weights' gradients.
Tensor without_padding(const Call& call, const Tensor& tensor, const c10::SymInt& steps);

}  // namespace elman::ops
