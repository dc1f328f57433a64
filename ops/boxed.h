// Ops whose arguments follow from a row of the table, and so are read from the dispatcher's stack.
#pragma once

#include <torch/library.h>

#include <string>

#include "bridge.h"
#include "table.h"

namespace elman::ops {

// Hands out an op's arguments in the order of its schema.
class BoxedArguments {
 public:
  explicit BoxedArguments(c10::ArrayRef<c10::IValue> values) : next_(values.begin()) {}

  const c10::IValue& next() { return *next_++; }
  // Undefined for None.
  Tensor tensor() { return next().toOptional<Tensor>().value_or(Tensor()); }

 private:
  const c10::IValue* next_;
};

using RowOp = Tensors (*)(const CellRow& row, std::string_view op, BoxedArguments arguments);

// Implements the op `name` as a composite: autograd and the compilers see through it, to the ops that it calls.
inline void implement(torch::Library& library, const std::string& name, const CellRow& row, RowOp run) {
  class Kernel : public c10::OperatorKernel {
   public:
    Kernel(std::string name, const CellRow& row, RowOp run) : name_(std::move(name)), row_(row), run_(run) {}

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
      const size_t count = op.schema().arguments().size();
      Tensors results = run_(row_, name_, BoxedArguments(torch::jit::last(*stack, count)));
      torch::jit::drop(*stack, count);
      std::ranges::move(results, std::back_inserter(*stack));
    }

   private:
    std::string name_;
    const CellRow& row_;
    RowOp run_;
  };
  library.impl(name.c_str(), c10::DispatchKey::CompositeImplicitAutograd,
               torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(name, row, run)));
}

}  // namespace elman::ops
