// Interpolation in a grid G [z, y, x] or [t, z, y, x], at points P = (x, y, z) or (t, x, y, z) in units of its indices.
#pragma once

#include "catalogue/gpu.h"

namespace elman::catalogue {

// In the order of grid_sample's padding modes.
enum class Boundary : std::uint8_t { kZero, kClamp, kReflect, kWrap };

// The indices that whole numbers k stand for, on an axis of n. Mapping them as floats takes any size of k.
inline Tensor on_axis(Tensor k, int64_t n, Boundary boundary) {
  k = k.nan_to_num(0, 0, 0);
  if (boundary == Boundary::kWrap) k = k.remainder(n);
  if (boundary == Boundary::kReflect && n > 1) k = (n - 1) - (k.remainder(2 * n - 2) - (n - 1)).abs();
  return k.clamp(0, n - 1).to(at::kLong);
}

// 0, or NaN for a point that is not finite.
inline Tensor poison(In P) { return (P.detach() * 0).sum(1); }

inline void expect_nodes(In G) {
  TORCH_CHECK(G.sym_numel() > 0, "elman: G must have a node to interpolate from, but has shape ", G.sym_sizes());
}

// Weights that sum to 1, for the corners c [8, 3] of a cell, from a point's place f [N, 1, 3] in it.
using CornerWeights = std::function<Tensor(In f, In c)>;

inline Tensor linear_weights(In f, In c) {
  const std::vector<Tensor> axes = at::where(c.eq(1), f, 1 - f).unbind(2);
  return axes[0] * axes[1] * axes[2];
}

// Samples [N, J] of G [T, z, y, x], in the `frames` [N, J] of each point (x, y, z).
inline Tensor sample(In G, In frames, In P, Boundary boundary, const CornerWeights& weights) {
  expect_nodes(G);
  const Tensor corners = (positions(0, 8, P).unsqueeze(1) / at::exp2(positions(0, 3, P))).floor().remainder(2);
  const Tensor base = P.detach().floor().unsqueeze(1), nodes = (base + corners).unsqueeze(1);
  Tensor index = frames.unsqueeze(2), outside = at::zeros({}, P.options().dtype(at::kBool));
  for (int64_t dim = 1; dim < 4; ++dim) {
    const Tensor k = nodes.select(3, 3 - dim), mapped = on_axis(k, length(G, dim), boundary);
    index = index * length(G, dim) + mapped;
    if (boundary == Boundary::kZero) outside = outside.logical_or(k.ne(mapped));
  }
  const Tensor values = G.flatten().index_select(0, index.flatten()).view_symint(index.sym_sizes());
  return (values.masked_fill(outside, 0) * weights(P.unsqueeze(1) - base, corners).unsqueeze(1)).sum(2);
}

inline Tensor sample_space(In G, In P, Boundary boundary, const CornerWeights& weights) {
  const Tensor frames = at::zeros_symint({P.sym_size(0), 1}, P.options().dtype(at::kLong));
  return sample(G.unsqueeze(0), frames, P, boundary, weights).squeeze(1);
}

// Linear interpolation in two or three dimensions, by the fused op.
inline Tensor grid_sample(In G, In P, Boundary boundary) {
  expect_nodes(G);
  // To [-1, 1], in one pass if the axes are equally long.
  const auto nodes = [&](int64_t axis) { return length(G, G.dim() - 1 - axis); };
  const auto scaled = [&](In p, int64_t axis) { return at::rsub(p, -1, -2.0 / std::max<int64_t>(nodes(axis) - 1, 1)); };
  Tensor points = scaled(P, 0);
  for (int64_t axis = 1; axis < G.dim(); ++axis) {
    if (nodes(axis) != nodes(0)) points.select(1, axis).copy_(scaled(P.select(1, axis), axis));
  }
  while (points.dim() < G.dim() + 2) points = points.unsqueeze(0);
  const Tensor samples = at::grid_sampler(G.unsqueeze(0).unsqueeze(0), points, /*interpolation_mode=*/0,
                                          static_cast<int64_t>(boundary), /*align_corners=*/true);

  // poison(), with less traffic.
  Tensor values = samples.flatten();
  if (suit_own_kernel({P, values})) {
    run_own_kernel(kernels::Poison{P.size(0), P.size(1), P.const_data_ptr<double>(), values.mutable_data_ptr<double>()},
                   P.device());
  } else {
    for (const Tensor& coordinate : P.detach().unbind(1)) values.add_(coordinate, 0);
  }
  return values;
}

inline Tensor trilinear(In G, In P, std::string_view mode) {
  constexpr std::array<std::string_view, 4> kModes{"zero", "clamp", "reflect", "wrap"};
  const auto* const found = std::ranges::find(kModes, mode);
  TORCH_CHECK(found != kModes.end(), "elman::trilinear: mode must be clamp, zero, wrap or reflect, but is '", mode,
              "'");
  const auto boundary = static_cast<Boundary>(found - kModes.begin());
  // grid_sample has no way to leave an axis of one node.
  const bool flat = std::min({length(G, 0), length(G, 1), length(G, 2)}) == 1;
  const bool fused = boundary != Boundary::kWrap && (boundary != Boundary::kZero || !flat);
  return fused ? grid_sample(G, P, boundary) : sample_space(G, P, boundary, linear_weights);
}

// Frames are `offsets` [J] from `frame` [N, 1], and have `weights` [N, J], or none where those are 0.
inline Tensor sample_time(In G, In P, In frame, In offsets, In weights) {
  const Tensor frames = on_axis(frame + offsets, length(G), Boundary::kClamp);
  const Tensor samples = sample(G, frames, P.slice(1, 1), Boundary::kClamp, linear_weights), total = weights.sum(1);
  const Tensor usable = total.ne(0);
  return divide_or_zero((at::where(usable.unsqueeze(1), samples, 0) * weights).sum(1), total, usable) + poison(P);
}

// From frame floor(t) + kFirst on, with the weights that kWeights gives for u = t - floor(t).
template <int64_t kFirst, std::vector<Tensor> (*kWeights)(In u)>
Tensor between_frames(In G, In P) {
  const Tensor t = P.slice(1, 0, 1), frame = t.detach().floor();
  const std::vector<Tensor> weights = kWeights(t - frame);
  return sample_time(G, P, frame, positions(kFirst, kFirst + std::ssize(weights), P), at::cat(weights, 1));
}

inline std::vector<Tensor> causal_weights(In u) { return {1 - u, u}; }
inline std::vector<Tensor> retrocausal_weights(In u) { return {kGeo.at(u), kGeo.at(1 - u)}; }
inline std::vector<Tensor> symmetric_weights(In u) { return {1 - u, at::ones_like(u), u}; }

inline Tensor acausal(In G, In P) {
  const Tensor frame = round_away(P.slice(1, 0, 1)), offsets = positions(-3, 4, P), frames = frame + offsets;
  const Tensor exists = frames.ge(0).logical_and(frames.lt(length(G)));
  return sample_time(G, P, frame, offsets, exists * (offsets.abs() / -kPhi).exp());
}

inline Entries interpolation_family() {
  constexpr const char *kSpace = "G[D,H,W] P[N,3]", *kTime = "G[T,D,H,W] P[N,4]";
  return {
      {"trilinear", kDouble, kSpace, "str mode=\"clamp\"", trilinear},
      {"trilinear_toroidal", kDouble, kSpace, [](In G, In P) { return trilinear(G, P, "wrap"); }},
      {"bilinear", kDouble, "G[H,W] P[N,2]", [](In G, In P) { return grid_sample(G, P, Boundary::kClamp); }},
      {"trilinear_phi_weighted", kDouble, kSpace,
       [](In G, In P) {
         return sample_space(G, P, Boundary::kClamp, [](In f, In c) {
           return (at::linalg_vector_norm(f - c, 2, 2) * -std::log(kPhi)).softmax(1);
         });
       }},
      {"trilinear_golden_decay", kDouble, kSpace, "float decay=" ELMAN_INVERSE_PHI,
       [](In G, In P, double decay) {
         TORCH_CHECK(decay >= 0, "elman::trilinear_golden_decay: decay must be at least 0, but is ", decay);
         return sample_space(G, P, Boundary::kClamp,
                             [=](In f, In c) { return ((f - c).square().sum(2) * -decay).softmax(1); });
       }},
      {"trilinear_causal", kDouble, kTime, between_frames<-1, causal_weights>},
      {"trilinear_retrocausal", kDouble, kTime, between_frames<0, retrocausal_weights>},
      {"trilinear_symmetric", kDouble, kTime, between_frames<-1, symmetric_weights>},
      {"trilinear_acausal", kDouble, kTime, acausal},
  };
}

}  // namespace elman::catalogue
