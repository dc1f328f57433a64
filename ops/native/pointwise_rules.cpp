// Rules for PyTorch's ops that work value by value.
#include <cmath>
#include <numbers>

#include "native/rules.h"

namespace elman::native {
namespace {

using enum Formula;

Places scaled(const OpCall& op, const Places& x, std::string_view factor) {
  return op.has(factor) && op.real(factor) != 1 ? op.build.apply(kMultiply, {x, op.places(factor)}) : x;
}

Places negation(Builder& build, const Places& truth) { return build.apply(kEqual, {truth, number(0)}); }

Places complex_product(Builder& build, const Places& a, const Places& b) {
  const Places by_real = build.apply(kMultiply, {a, b.narrow(-1, 0, 1)});
  const Places by_imaginary = build.apply(kMultiply, {a.flip(-1), b.narrow(-1, 1, 1)});
  return build.apply(kMultiplyAdd, {by_imaginary, stacked({number(-1), number(1)}), by_real});
}

Places multiply(const OpCall& op) {
  const at::Tensor self = op.tensor("self"), other = op["other"].isTensor() ? op.tensor("other") : at::Tensor();
  if (self.is_complex() && other.defined() && other.is_complex()) {
    return complex_product(op.build, op.places_of(self), op.places_of(other));
  }
  return op.build.apply(kMultiply, {op.places(), op.places("other")});
}

Places clamp(const OpCall& op, std::string_view low, std::string_view high) {
  const Places raised = op.has(low) ? op.build.apply(kMaximum, {op.places(), op.places(low)}) : op.places();
  return op.has(high) ? op.build.apply(kMinimum, {raised, op.places(high)}) : raised;
}

Places inverse_root(Builder& build, const Places& x) {
  return build.apply(kDivide, {number(1), build.apply(kSqrt, {x})});
}

Places power(const OpCall& op) {
  op.require(op["self"].isTensor() && !op["exponent"].isTensor(), "with a tensor as the exponent");
  const auto exponent = static_cast<float>(op.real("exponent"));
  const Places x = op.places();
  if (exponent == 2) return op.build.apply(kMultiply, {x, x});
  if (exponent == 0.5F) return op.build.apply(kSqrt, {x});
  if (exponent == -0.5F) return inverse_root(op.build, x);
  return op.build.apply([exponent](float value) { return std::pow(value, exponent); }, x);
}

Places gelu(const OpCall& op) {
  Builder& build = op.build;
  const Places x = op.places();
  Places odd;  // twice the gate, less 1
  if (op["approximate"].toStringView() == "tanh") {
    const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Places square = build.apply(kMultiply, {x, x});
    const Places factor = build.apply(kMultiplyAdd, {square, number(0.044715 * slope), number(slope)});
    odd = build.apply(kTanh, {build.apply(kMultiply, {x, factor})});
  } else {
    odd = build.apply(kErf, {build.apply(kMultiply, {x, number(1 / std::numbers::sqrt2)})});
  }
  return build.apply(kMultiply, {x, build.apply(kMultiplyAdd, {odd, number(0.5), number(0.5)})});
}

Places leaky(const OpCall& op, std::string_view slope) {
  const Places x = op.places(), is_negative = op.build.apply(kLess, {x, number(0)});
  return op.build.apply(kSelect, {is_negative, op.build.apply(kMultiply, {x, op.places(slope)}), x});
}

Places hard_sigmoid(const OpCall& op) {
  const Places line = op.build.apply(kMultiplyAdd, {op.places(), number(1.0 / 6), number(0.5)});
  return op.build.apply(kMinimum, {op.build.apply(kMaximum, {line, number(0)}), number(1)});
}

void add_arithmetic(Rules& rules) {
  rules["aten::add"] = [](const OpCall& op) {
    op.require(op.tensor("self").scalar_type() != at::kBool, "on booleans");
    return op.build.apply(kAdd, {op.places(), scaled(op, op.places("other"), "alpha")});
  };
  rules["aten::sub"] = [](const OpCall& op) {
    return op.build.apply(kSubtract, {op.places(), scaled(op, op.places("other"), "alpha")});
  };
  rules["aten::rsub"] = [](const OpCall& op) {
    return op.build.apply(kSubtract, {op.places("other"), scaled(op, op.places(), "alpha")});
  };
  rules["aten::mul"] = multiply;
  rules["aten::div"] = [](const OpCall& op) {
    op.require(!op.has("rounding_mode"), "with rounding");
    return op.build.apply(kDivide, {op.places(), op.places("other")});
  };
  rules["aten::addcmul"] = [](const OpCall& op) {
    return op.build.apply(kMultiplyAdd, {scaled(op, op.places("tensor1"), "value"), op.places("tensor2"), op.places()});
  };
  rules["aten::lerp"] = [](const OpCall& op) {
    const Places span = op.build.apply(kSubtract, {op.places("end"), op.places()});
    return op.build.apply(kMultiplyAdd, {span, op.places("weight"), op.places()});
  };
  rules["aten::neg"] = [](const OpCall& op) { return op.build.apply(kMultiply, {op.places(), number(-1)}); };
  rules["aten::reciprocal"] = [](const OpCall& op) { return op.build.apply(kDivide, {number(1), op.places()}); };
  rules["aten::rsqrt"] = [](const OpCall& op) { return inverse_root(op.build, op.places()); };
  rules["aten::pow"] = power;
}

void add_functions(Rules& rules) {
  for (const auto& [name, formula] : std::map<std::string, Formula>{
           {"abs", kAbs}, {"erf", kErf}, {"sigmoid", kSigmoid}, {"silu", kSilu}, {"sqrt", kSqrt}, {"tanh", kTanh}}) {
    rules["aten::" + name] = [formula](const OpCall& op) { return op.build.apply(formula, {op.places()}); };
  }
  for (const auto& [name, function] : std::map<std::string, float (*)(float)>{{"cos", cosf},
                                                                              {"exp", expf},
                                                                              {"expm1", expm1f},
                                                                              {"log", logf},
                                                                              {"log10", log10f},
                                                                              {"log1p", log1pf},
                                                                              {"log2", log2f},
                                                                              {"sin", sinf}}) {
    rules["aten::" + name] = [function](const OpCall& op) { return op.build.apply(function, op.places()); };
  }
}

void add_activations(Rules& rules) {
  rules["aten::relu"] = [](const OpCall& op) { return op.build.apply(kMaximum, {op.places(), number(0)}); };
  rules["aten::hardtanh"] = [](const OpCall& op) { return clamp(op, "min_val", "max_val"); };
  rules["aten::leaky_relu"] = [](const OpCall& op) { return leaky(op, "negative_slope"); };
  rules["aten::_prelu_kernel"] = [](const OpCall& op) { return leaky(op, "weight"); };
  rules["aten::gelu"] = gelu;
  rules["aten::hardsigmoid"] = hard_sigmoid;
  rules["aten::hardswish"] = [](const OpCall& op) {
    return op.build.apply(kMultiply, {op.places(), hard_sigmoid(op)});
  };
  rules["aten::glu"] = [](const OpCall& op) {
    const std::vector<Places> halves = op.places().chunk(2, op["dim"].toInt());
    return op.build.apply(kMultiply, {halves[0], op.build.apply(kSigmoid, {halves[1]})});
  };
  rules["aten::elu"] = [](const OpCall& op) {
    const float alpha = op.real("alpha"), scale = op.real("scale"), input_scale = op.real("input_scale");
    return op.build.apply([=](float x) { return scale * (x > 0 ? x : alpha * std::expm1(x * input_scale)); },
                          op.places());
  };
  rules["aten::softplus"] = [](const OpCall& op) {
    const float beta = op.real("beta"), threshold = op.real("threshold");
    return op.build.apply([=](float x) { return x * beta > threshold ? x : std::log1p(std::exp(x * beta)) / beta; },
                          op.places());
  };
}

void add_choices(Rules& rules) {
  for (const auto& [name, formula] :
       std::map<std::string, Formula>{{"eq", kEqual}, {"lt", kLess}, {"maximum", kMaximum}, {"minimum", kMinimum}}) {
    rules["aten::" + name] = [formula](const OpCall& op) {
      return op.build.apply(formula, {op.places(), op.places("other")});
    };
  }
  const auto equal = [](const OpCall& op) { return op.build.apply(kEqual, {op.places(), op.places("other")}); };
  const auto greater = [](const OpCall& op) { return op.build.apply(kLess, {op.places("other"), op.places()}); };
  rules["aten::gt"] = greater;
  rules["aten::ne"] = [=](const OpCall& op) { return negation(op.build, equal(op)); };
  rules["aten::ge"] = [=](const OpCall& op) { return op.build.apply(kAdd, {greater(op), equal(op)}); };
  rules["aten::le"] = [=](const OpCall& op) {
    return op.build.apply(kAdd, {op.build.apply(kLess, {op.places(), op.places("other")}), equal(op)});
  };
  rules["aten::logical_not"] = [](const OpCall& op) { return negation(op.build, op.places()); };
  rules["aten::clamp"] = rules["aten::clamp_min"] =
      rules["aten::clamp_max"] = [](const OpCall& op) { return clamp(op, "min", "max"); };
  rules["aten::where"] = [](const OpCall& op) {
    op.require(op.has("other"), "for indices");
    return op.build.apply(kSelect, {op.places("condition"), op.places(), op.places("other")});
  };
  rules["aten::masked_fill"] = [](const OpCall& op) {
    return op.build.apply(kSelect, {op.places("mask"), op.places("value"), op.places()});
  };
}

}  // namespace

void add_pointwise_rules(Rules& rules) {
  add_arithmetic(rules);
  add_functions(rules);
  add_activations(rules);
  add_choices(rules);
}

}  // namespace elman::native
