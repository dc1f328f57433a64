#include "native/builder.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <map>

#include "bridge.h"

namespace elman::native {
namespace {

using at::Tensor;

// Places as [count, width], and their memory.
struct Table {
  explicit Table(const Places& places)
      : width(places.size(-1)), count(places.numel() / width), held(places.contiguous()) {}

  [[nodiscard]] int64_t at(int64_t row, int64_t column) const {
    return held.const_data_ptr<int64_t>()[row * width + column];
  }

  int64_t width, count;
  Places held;
};

// Values that are evenly spaced where they come from, and adjacent where they go.
struct Run {
  int32_t from, to, count, stride;

  // Takes the value in, if it continues the run.
  bool extend(int32_t next_from, int32_t next_to) {
    if (next_to != to + count) return false;
    if (count == 1) stride = next_from - from;
    if (next_from != from + count * stride) return false;
    ++count;
    return true;
  }
};

void copy_runs(const std::vector<Run>& runs, const Operands& operands) {
  for (int64_t stream = 0; stream < operands.rows; ++stream) {
    for (const Run run : runs) {
      const float* const from = operands[0].at<float>(0, stream, run.from);
      float* const to = operands[1].at<float>(0, stream, run.to);
      if (run.stride == 1) {
        std::copy_n(from, run.count, to);
      } else if (run.stride == 0) {
        std::fill_n(to, run.count, *from);
      } else {
        for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * run.stride];
      }
    }
  }
}

// Their order in memory, with constants first. Undefined if they are in it already.
Tensor memory_order(const Places& row) {
  const Places plain = row.contiguous();
  const int64_t* const first = plain.const_data_ptr<int64_t>();
  return std::is_sorted(first, first + plain.numel()) ? Tensor() : plain.argsort(/*stable=*/true);
}

}  // namespace

Places Builder::places_of(const Rows& rows, int64_t width) {
  return at::arange(rows.count).mul(rows.pitch).unsqueeze(1).add(at::arange(width)).add(place_at(rows.buffer, 0));
}

Rows Builder::rows_of(const Places& places) {
  const Table table(places);
  const int64_t first = table.at(0, 0);
  if (table.count == 1 && !any_position(places)) {
    std::vector<float> values(table.width);
    for (int64_t i = 0; i < table.width; ++i) values[i] = value_of(table.at(0, i));
    return program_.constant(std::move(values));
  }
  if (is_constant(first)) return copy_of(places);

  const int64_t size = program_.size_of(buffer_of(first)), pitch = size / table.count;
  bool in_place = pitch * table.count == size;
  for (int64_t row = 0; in_place && row < table.count; ++row) {
    for (int64_t i = 0; in_place && i < table.width; ++i) in_place = table.at(row, i) == first + row * pitch + i;
  }
  return in_place ? Rows{buffer_of(first), offset_of(first), table.count, pitch} : copy_of(places);
}

Rows Builder::copy_of(const Places& places) {
  const Table table(places);
  const Rows copy = program_.new_rows(table.count, table.width);
  std::map<int64_t, std::vector<Run>> runs;  // by the buffer that they come from, with -1 for the constants
  std::vector<float> values;
  for (int64_t row = 0; row < table.count; ++row) {
    for (int64_t i = 0; i < table.width; ++i) {
      const int64_t place = table.at(row, i);
      if (is_constant(place)) values.push_back(value_of(place));
      const auto from = static_cast<int32_t>(is_constant(place) ? std::ssize(values) - 1 : offset_of(place));
      const auto to = static_cast<int32_t>(row * copy.pitch + i);
      std::vector<Run>& own = runs[buffer_of(place)];
      if (own.empty() || !own.back().extend(from, to)) own.push_back({from, to, 1, 1});
    }
  }
  const auto whole = [&](int64_t buffer) { return Rows{.buffer = buffer, .pitch = program_.size_of(buffer)}; };
  for (auto& [buffer, own] : runs) {
    program_.add({buffer < 0 ? program_.constant(values) : whole(buffer)}, {whole(copy.buffer)},
                 [own = std::move(own)](const Operands& operands) { copy_runs(own, operands); });
  }
  return copy;
}

// It works in the memory order of the largest operand, so that a transposed tensor is never copied for it.
Places Builder::elementwise(const std::vector<Places>& operands,
                            const std::function<Program::Function(int64_t width)>& run) {
  std::vector<int64_t> shape;
  for (const Places& operand : operands) shape = at::infer_size(shape, operand.sizes());
  const auto flat = [&](const Places& operand) { return operand.expand(shape).flatten(); };
  const auto weight = [](const Places& operand) { return any_position(operand) ? operand.numel() : 0; };
  const Tensor order = memory_order(flat(*std::ranges::max_element(operands, {}, weight)));

  std::vector<Rows> reads;
  for (const Places& operand : operands) {
    const bool repeats = operand.numel() == 1;
    const Places row = repeats ? operand.flatten() : flat(operand);
    reads.push_back(rows_of(order.defined() && !repeats ? row.index_select(0, order) : row));
    if (repeats) reads.back().stride = 0;
  }
  const int64_t width = c10::multiply_integers(shape);
  const Rows result = program_.new_rows(1, width);
  program_.add(reads, {result}, run(width));
  const Places places = places_of(result, width).flatten();
  return (order.defined() ? at::empty_like(places).index_copy_(0, order, places) : places).view(shape);
}

Places Builder::apply(Formula formula, const std::vector<Places>& operands) {
  return elementwise(operands, [&](int64_t width) {
    return [formula, width, result = operands.size()](const Operands& given) {
      ops::check(run_on_cpu(kernels::Pointwise{formula, given.rows, width, given.views, given[result]}, given.context));
    };
  });
}

Places Builder::apply(std::function<float(float)> function, const Places& x) {
  return elementwise({x}, [&](int64_t width) {
    return [function = std::move(function), width](const Operands& given) {
      for (int64_t row = 0; row < given.rows; ++row) {
        const float* const from = given[0].at<float>(0, row, 0);
        std::transform(from, from + width, given[1].at<float>(0, row, 0), std::cref(function));
      }
    };
  });
}

Places Builder::reduce(Formula formula, const Places& x) {
  constexpr int64_t kShortRow = 8;  // such as a pooling window: SIMD across the rows is quicker than along them
  const int64_t width = x.size(-1);
  if (width <= kShortRow) {
    Places total = x.narrow(-1, 0, 1);
    for (int64_t i = 1; i < width; ++i) total = apply(formula, {total, x.narrow(-1, i, 1)});
    return total;
  }
  const Rows values = rows_of(x), result = program_.new_rows(values.count, 1);
  program_.add({values}, {result}, [maximum = formula == Formula::kMaximum, width](const Operands& given) {
    ops::check(run_on_cpu(kernels::Reduction{maximum, given.rows, width, given[0], given[1]}, given.context));
  });
  return places_of(result, 1).view(x.narrow(-1, 0, 1).sizes());
}

Tensor Builder::panels_of(const Tensor& weight) {
  for (const Packed& packed : packed_) {
    if (packed.weight.scalar_type() == weight.scalar_type() && packed.weight.equal(weight)) return packed.panels;
  }
  const Tensor narrow = weight.to(precision_);
  const Tensor stored = narrow.to(weight.scalar_type()).equal(weight) ? narrow : weight.to(at::kFloat);
  const int64_t rows = panel_rows(kernels::cpu_target()), panels = kernels::ceil_div(weight.size(0), rows);
  const Tensor padded = at::constant_pad_nd(stored, {0, 0, 0, panels * rows - weight.size(0)});
  const Tensor packed = ops::new_array({panels, weight.size(1), rows}, stored.options());
  return packed_.emplace_back(weight, packed.copy_(padded.unflatten(0, {panels, rows}).mT())).panels;
}

Places Builder::linear(const Places& x, Tensor weight, const Tensor& bias) {
  // The columns go in memory order, without those that are all padding, as most of a convolution's are on one step.
  Places inputs = x.reshape({-1, x.size(-1)});
  const Tensor order = memory_order(inputs[inputs.size(0) / 2]);
  Tensor columns = order.defined() ? order : at::arange(x.size(-1));
  if (const Tensor used = inputs.any(0); used.any().item<bool>()) columns = columns.masked_select(used.take(columns));
  if (order.defined() || columns.numel() < x.size(-1)) {
    inputs = inputs.index_select(1, columns);
    weight = weight.index_select(1, columns);
  }

  const Tensor panels = panels_of(weight);
  const int64_t outputs = weight.size(0), missing = panels.size(0) * panels.size(2) - outputs;
  const Tensor shift = bias.defined() ? at::constant_pad_nd(bias.to(at::kFloat).expand(outputs), {0, missing}) : bias;
  const kernels::PackedProduct product{.dtype = ops::dtype_of(panels),
                                       .inputs = weight.size(1),
                                       .outputs = outputs,
                                       .panels = panels.const_data_ptr(),
                                       .bias = shift.defined() ? shift.const_data_ptr<float>() : nullptr};
  const Rows rows = rows_of(inputs), result = program_.new_rows(rows.count, outputs);
  program_.add({rows}, {result}, [product, held = std::pair(panels, shift)](const Operands& given) {
    kernels::PackedProduct job = product;
    job.rows = given.rows, job.x = given[0], job.y = given[1];
    ops::check(run_on_cpu(job, given.context));
  });
  std::vector<int64_t> shape = x.sizes().vec();
  shape.back() = outputs;
  return places_of(result, outputs).view(shape);
}

}  // namespace elman::native
