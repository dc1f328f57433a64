// Rules for PyTorch's ops that move values, or combine many: products, convolutions, norms and pooling.
#include <ATen/Dispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/pad.h>

#include <cmath>
#include <numeric>

#include "native/rules.h"

namespace elman::native {
namespace {

using at::Tensor;
using enum Formula;
using Sizes = std::vector<int64_t>;

// ---- Moving values ----

Places copy(const OpCall& op) {
  const Tensor self = op.tensor("self"), source = op.tensor("src");
  op.require(self.is_complex() == source.is_complex(), "between real and complex numbers");
  Places places = op.places_of(source);
  if (self.scalar_type() == at::kBool) places = op.build.apply(kSelect, {places, number(1), number(0)});
  return places.expand_as(op.places_of(self));
}

std::vector<Places> parts_of(const OpCall& op) {
  std::vector<Places> parts;
  for (const Tensor& part : op["tensors"].toTensorVector()) {
    op.require(!part.is_complex(), "with complex numbers");
    parts.push_back(op.places_of(part));
  }
  return parts;
}

Places index(const OpCall& op) {
  c10::List<std::optional<Tensor>> indices;
  for (const c10::IValue& one : op["indices"].toListRef()) {
    indices.push_back(one.isNone() ? Tensor() : one.toTensor());
    op.require_fixed(*indices.get(indices.size() - 1));
  }
  return op.places().index(indices);
}

Places look_up(const OpCall& op) {
  const Tensor table = op.fixed("weight").contiguous();
  const Places tokens = op.places("indices").unsqueeze(-1);
  const Rows rows = op.build.rows_of(tokens), result = op.build.program().new_rows(rows.count, table.size(1));
  op.build.program().add({rows}, {result}, [table](const Operands& given) {
    for (int64_t row = 0, width = table.size(1); row < given.rows; ++row) {
      const float token = *given[0].at<float>(0, row, 0);
      TORCH_CHECK_INDEX(token >= 0 && token < static_cast<float>(table.size(0)), "index out of range in self");
      AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, table.scalar_type(), "embedding", [&] {
        std::copy_n(table.const_data_ptr<scalar_t>() + static_cast<int64_t>(token) * width, width,
                    given[1].at<float>(0, row, 0));
      });
    }
  });
  return Builder::places_of(result, table.size(1));
}

void add_moves(Rules& rules) {
  rules["aten::copy"] = copy;
  rules["aten::cat"] = [](const OpCall& op) { return at::cat(parts_of(op), op["dim"].toInt()); };
  rules["aten::stack"] = [](const OpCall& op) { return at::stack(parts_of(op), op["dim"].toInt()); };
  rules["aten::index"] = index;
  rules["aten::embedding"] = look_up;
  rules["aten::fill"] = [](const OpCall& op) { return op.places("value").expand_as(op.places()); };
  rules["aten::zero"] = [](const OpCall& op) { return op.places().zero_(); };
  rules["aten::flip"] = [](const OpCall& op) { return op.places().flip(op["dims"].toIntVector()); };
  rules["aten::roll"] = [](const OpCall& op) {
    return op.places().roll(op["shifts"].toIntVector(), op["dims"].toIntVector());
  };
  rules["aten::index_select"] = [](const OpCall& op) {
    return op.places().index_select(op["dim"].toInt(), op.fixed("index"));
  };
  rules["aten::gather"] = [](const OpCall& op) { return op.places().gather(op["dim"].toInt(), op.fixed("index")); };
  rules["aten::complex"] = [](const OpCall& op) { return stacked({op.places("real"), op.places("imag")}); };
  for (const auto& [name, mode] : {std::pair("reflection", "reflect"), std::pair("replication", "replicate")}) {
    for (const int dimensions : {1, 2}) {
      rules[c10::str("aten::", name, "_pad", dimensions, "d")] = [mode](const OpCall& op) {
        return at::pad(op.places(), op["padding"].toIntVector(), mode);
      };
    }
  }
}

// ---- Products ----

// One factor is a matrix of constants, perhaps repeated for a batch.
Places matrix_product(const OpCall& op, const Tensor& left, const Tensor& right) {
  const bool weight_is_right = op.is_live(left);
  const Tensor& x = weight_is_right ? left : right;
  Tensor weight = weight_is_right ? right : left;
  op.require_fixed(weight);
  op.require(!x.is_complex(), "with complex numbers");
  op.require(weight.dim() <= std::max<int64_t>(x.dim(), 2), "with a batch of weights");
  while (weight.dim() > 2) {
    op.require(weight.size(0) == 1 || weight.stride(0) == 0, "with a batch of weights");
    weight = weight[0];
  }
  const Tensor matrix = weight.dim() == 1 ? weight.unsqueeze(0) : (weight_is_right ? weight.t() : weight);
  if (weight_is_right || x.dim() == 1) return op.build.linear(op.places_of(x), matrix);
  return op.build.linear(op.places_of(x).mT(), matrix).mT();
}

void add_products(Rules& rules) {
  rules["aten::linear"] = [](const OpCall& op) {
    const Tensor weight = op.fixed("weight"), bias = op.fixed("bias");
    op.require(weight.dim() == 2 && (!bias.defined() || bias.dim() <= 1), "with weights of an unusual shape");
    return op.build.linear(op.places("input"), weight, bias);
  };
  rules["aten::matmul"] = [](const OpCall& op) { return matrix_product(op, op.tensor("self"), op.tensor("other")); };
  rules["aten::mm"] =
      rules["aten::bmm"] = [](const OpCall& op) { return matrix_product(op, op.tensor("self"), op.tensor("mat2")); };
  rules["aten::addmm"] = [](const OpCall& op) {
    op.require(op.real("alpha") == 1 && op.real("beta") == 1, "with factors");
    return op.build.apply(kAdd, {matrix_product(op, op.tensor("mat1"), op.tensor("mat2")), op.places()});
  };
}

// ---- Convolutions and pooling ----

// A window's geometry along each of the last dimensions.
struct Window {
  Sizes size, stride, padding, dilation;

  // [..., positions...] as [..., windows..., taps], with `outside` as the padding. Negative padding crops.
  [[nodiscard]] Places slide_over(Places x, const Places& outside) const {
    const int64_t first = x.dim() - std::ssize(size), fill = outside.item<int64_t>();
    for (int64_t i = 0; i < std::ssize(size); ++i) {
      const int64_t span = (size[i] - 1) * dilation[i] + 1;
      x = at::constant_pad_nd(x.movedim(first + i, -1), {padding[i], padding[i]}, fill).movedim(-1, first + i);
      x = x.unfold(first + i, span, stride[i]).slice(-1, 0, span, dilation[i]);
    }
    return x.flatten(-std::ssize(size));
  }
};

// An argument that has a number for each dimension, or one for all.
Sizes each_dimension(const OpCall& op, std::string_view name, int64_t dimensions, const Sizes& otherwise = {1}) {
  Sizes values = op.has(name) ? op[name].toIntVector() : Sizes();
  if (values.empty()) values = otherwise;
  values.resize(dimensions, values[0]);
  return values;
}

// A transposed convolution is a plain one with the taps reversed, over an input with zeros between its values.
void make_plain(const OpCall& op, Places& x, Tensor& weight, Window& window) {
  const Sizes extra = each_dimension(op, "output_padding", std::ssize(window.size), {0});
  weight = weight.unflatten(0, {op["groups"].toInt(), -1}).transpose(1, 2).flatten(0, 1);
  for (int64_t i = 0; i < std::ssize(window.size); ++i) {
    const int64_t gap = std::exchange(window.stride[i], 1) - 1;
    const Places spread = at::constant_pad_nd(x.movedim(2 + i, -1).unsqueeze(-1), {0, gap}).flatten(-2);
    x = at::constant_pad_nd(spread, {0, extra[i] - gap}).movedim(-1, 2 + i);
    window.padding[i] = (window.size[i] - 1) * window.dilation[i] - window.padding[i];
    weight = weight.flip(2 + i);
  }
}

Places convolve(const OpCall& op) {
  Places x = op.places("input");
  Tensor weight = op.fixed("weight");
  const Tensor bias = op.fixed("bias");
  const int64_t dimensions = x.dim() - 2, groups = op["groups"].toInt();
  Window window{weight.sizes().slice(2).vec(), each_dimension(op, "stride", dimensions),
                each_dimension(op, "padding", dimensions), each_dimension(op, "dilation", dimensions)};
  if (op["transposed"].toBool()) make_plain(op, x, weight, window);

  const Places windows = window.slide_over(x, number(0)).movedim(1, -1);  // [B, windows..., taps, channels]
  weight = weight.flatten(2).mT();                                        // [outputs, taps, channels of a group]
  if (groups == x.size(1) && groups == weight.size(0)) {
    Places y = bias.defined() ? constants(bias) : number(0);
    for (int64_t tap = 0; tap < weight.size(1); ++tap) {
      y = op.build.apply(kMultiplyAdd, {windows.select(-2, tap), constants(weight.select(1, tap).flatten()), y});
    }
    return y.movedim(-1, 1);
  }
  std::vector<Places> parts = windows.chunk(groups, -1);
  const int64_t outputs = weight.size(0) / groups;
  for (int64_t i = 0; i < groups; ++i) {
    parts[i] = op.build.linear(parts[i].flatten(-2), weight.narrow(0, i * outputs, outputs).flatten(1),
                               bias.defined() ? bias.narrow(0, i * outputs, outputs) : bias);
  }
  return at::cat(parts, -1).movedim(-1, 1);
}

Places pooling_windows(const OpCall& op, int64_t dimensions, double outside) {
  op.require(!op["ceil_mode"].toBool(), "with ceil_mode");
  const Sizes size = each_dimension(op, "kernel_size", dimensions);
  const Window window{size, each_dimension(op, "stride", dimensions, size), each_dimension(op, "padding", dimensions),
                      each_dimension(op, "dilation", dimensions)};
  return window.slide_over(op.places(), number(outside));
}

Places mean(Builder& build, const Places& x) { return build.apply(kDivide, {build.sum(x), number(x.size(-1))}); }

void add_windows(Rules& rules) {
  rules["aten::_convolution"] = convolve;
  for (const int dimensions : {1, 2}) {
    rules[c10::str("aten::max_pool", dimensions, "d")] = [dimensions](const OpCall& op) {
      return op.build.maximum(pooling_windows(op, dimensions, -INFINITY));
    };
  }
  rules["aten::avg_pool2d"] = [](const OpCall& op) {
    op.require(op["count_include_pad"].toBool() && !op.has("divisor_override"), "with another divisor");
    return mean(op.build, pooling_windows(op, 2, 0));
  };
}

// ---- Reductions and norms ----

// With the dimensions of the argument `dim`, or else all, joined as the last.
Places along_last(const OpCall& op) {
  const Places x = op.places();
  Sizes chosen = op["dim"].isInt() ? Sizes{op["dim"].toInt()} : (op.has("dim") ? op["dim"].toIntVector() : Sizes());
  if (chosen.empty() || x.dim() == 0) return x.flatten();
  Sizes last(chosen.size());
  std::iota(last.begin(), last.end(), -std::ssize(chosen));
  return x.movedim(chosen, last).flatten(last[0]);
}

Places softmax(const OpCall& op, bool logarithm) {
  Builder& build = op.build;
  const Places x = along_last(op), shifted = build.apply(kSubtract, {x, build.maximum(x)});
  const Places weights = build.apply(expf, shifted), total = build.sum(weights);
  const Places y =
      logarithm ? build.apply(kSubtract, {shifted, build.apply(logf, total)}) : build.apply(kDivide, {weights, total});
  return y.movedim(-1, op["dim"].toInt());
}

Places layer_norm(const OpCall& op) {
  Builder& build = op.build;
  const Places x = op.places("input").flatten(-std::ssize(op["normalized_shape"].toIntVector()));
  const Places centred = build.apply(kSubtract, {x, mean(build, x)});
  const Places variance = mean(build, build.apply(kMultiply, {centred, centred}));
  const Places y =
      build.apply(kDivide, {centred, build.apply(kSqrt, {build.apply(kAdd, {variance, op.places("eps")})})});
  return build.apply(kMultiplyAdd, {y, op.has("weight") ? op.places("weight").flatten() : number(1),
                                    op.has("bias") ? op.places("bias").flatten() : number(0)});
}

Places batch_norm(const OpCall& op) {
  op.require(!op["training"].toBool(), "with the statistics of its input");
  const auto fixed = [&](std::string_view name) { return op.fixed(name).to(at::kDouble); };
  Tensor gain = fixed("running_var").add(op.real("eps")).rsqrt();
  if (op.has("weight")) gain = gain.mul(fixed("weight"));
  const Places x = op.places("input").movedim(1, -1);
  const Places centred = op.build.apply(kSubtract, {x, constants(fixed("running_mean"))});
  return op.build.apply(kMultiplyAdd, {centred, constants(gain), op.has("bias") ? op.places("bias") : number(0)})
      .movedim(-1, 1);
}

void add_reductions(Rules& rules) {
  rules["aten::sum"] = [](const OpCall& op) { return op.build.sum(along_last(op)); };
  rules["aten::mean"] = [](const OpCall& op) { return mean(op.build, along_last(op)); };
  rules["aten::amax"] = [](const OpCall& op) { return op.build.maximum(along_last(op)); };
  rules["aten::linalg_vector_norm"] = [](const OpCall& op) {
    op.require(op.real("ord") == 2, "of an order other than 2");
    const Places x = along_last(op);
    return op.build.apply(kSqrt, {op.build.sum(op.build.apply(kMultiply, {x, x}))});
  };
  rules["aten::_softmax"] = [](const OpCall& op) { return softmax(op, /*logarithm=*/false); };
  rules["aten::_log_softmax"] = [](const OpCall& op) { return softmax(op, /*logarithm=*/true); };
  rules["aten::layer_norm"] = layer_norm;
  rules["aten::batch_norm"] = batch_norm;
}

}  // namespace

void add_layer_rules(Rules& rules) {
  add_moves(rules);
  add_products(rules);
  add_windows(rules);
  add_reductions(rules);
}

}  // namespace elman::native
