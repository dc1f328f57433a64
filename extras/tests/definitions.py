"""Every operator of the catalogue in NumPy float64, with loops where the library uses tricks, and inputs for each."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

PHI = (1 + 5**0.5) / 2
MERSENNE = (3, 7, 31, 127, 8191)


@dataclass(frozen=True)
class Definition:
    """Each input is a shape, or a function of the random generator. A shape is drawn as normal values."""

    function: Callable
    inputs: tuple
    scalars: dict = field(default_factory=dict)


DEFINITIONS: dict[str, list[Definition]] = {}


def define(name, function, *inputs, **scalars):
    DEFINITIONS.setdefault(name, []).append(Definition(function, inputs, scalars))


def uniform(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def integers(low, high, *shape):
    return lambda rng: rng.integers(low, high, shape)


def geo(i):
    return PHI**-i if i < 1549 else 0.0


def alt(i):
    return (-1) ** i * geo(i)


def gauss(i):
    return math.exp(-i * i / PHI) if i < 35 else 0.0


def weighted(weight, x):
    return np.array([weight(i) * value if weight(i) else 0 for i, value in enumerate(x.flat)], x.dtype)


def round_away(x):
    return math.copysign(math.floor(abs(x) + 0.5), x)


# Backward formulas

ANY = (3, 5)
POSITIVE = uniform(0.5, 2, *ANY)


def gelu(g, x):
    a, b = 0.7978845608028654, 0.044715
    t = np.tanh(a * (x + b * x**3))
    return g * (1 + t + a * x * (1 - t**2) * (1 + 3 * b * x**2)) / 2


def layernorm(g, x, gamma, mean, rstd):
    h, u = ((x.T - mean) * rstd).T, g * gamma
    dx = [r * (u_b - u_b.mean() - h_b * (u_b * h_b).mean()) for r, u_b, h_b in zip(rstd, u, h, strict=True)]
    return np.reshape(dx, x.shape), (g * h).sum(0), g.sum(0)


define("backward_add", lambda g: (g, g), ANY)
define("backward_mul", lambda g, a, b: (g * b, g * a), ANY, ANY, ANY)
define("backward_exp", lambda g, y: g * y, ANY, ANY)
define("backward_log", lambda g, x: g / x, ANY, POSITIVE)
define("backward_sqrt", lambda g, y: g / (2 * y), ANY, POSITIVE)
define("backward_reciprocal", lambda g, y: -g * y**2, ANY, ANY)
define("backward_relu", lambda g, x: np.where(x <= 0, 0, g), ANY, ANY)
define("backward_sigmoid", lambda g, y: g * y * (1 - y), ANY, ANY)
define("backward_tanh", lambda g, y: g * (1 - y**2), ANY, ANY)
define("backward_gelu", gelu, ANY, ANY)
define("backward_softmax", lambda g, y: y * (g - (g * y).sum(1, keepdims=True)), (2, 40), uniform(0, 1, 2, 40))
define("backward_layernorm", layernorm, (2, 40), (2, 40), (40,), (2,), uniform(0.5, 2, 2))
define("backward_phi_residual", lambda g: (g, PHI * g), ANY)
define("backward_phi_residual", lambda g, scale: (g, scale * g), ANY, scale=0.3)

# Attractor

X, C, W = (4, 6), (6,), (4,)


def memory_update(mem, scores, count, state, s, threshold=0.85):
    if s > threshold:
        mem[count % len(mem)], scores[count % len(mem)] = state, s
        count += 1
    return mem, scores, count


def memory_decay(scores, rate=0.99, floor=0.1):
    return np.where(rate * scores < floor, 0, rate * scores)


def centroid(A, v):
    kept = [k for k in range(len(v)) if v[k] > 0]
    return v[kept] @ A[kept] / v[kept].sum() if v[kept].sum() > 1e-10 else np.zeros(A.shape[1])


def centroid_batch(A, v, idx):
    return np.reshape([centroid(A[row[row >= 0]], v[row[row >= 0]]) for row in idx], (len(idx), A.shape[1]))


def distance(X, c):
    d = np.sqrt(((X - c) ** 2).sum(1))
    return d, np.exp(-d / PHI)


def harmonize(X, c, w, lam):
    return X + lam * w[:, None] * (c - X)


def dispatch(g, X, c, w, layer, threshold_layer, lam):
    return g if layer < threshold_layer else (1 - lam) * g + lam * w[:, None] * (c - X)


for score in (0.9, 0.85):
    define("attractor_memory_update", memory_update, X, W, lambda _: np.array(6), C, s=score)
define("attractor_memory_decay", memory_decay, uniform(0, 0.3, 20))
define("attractor_memory_decay", memory_decay, uniform(0, 1, 20), rate=0.5, floor=0.2)
define("hooking_coefficient", lambda a, b: np.exp(a * b / PHI), ANY, ANY)
define("hooking_coefficient_batch", lambda X: np.exp(X @ X.T / ((X.shape[1] + 1) * PHI)), (3, 40))
define("attractor_centroid", centroid, (9, 3), (9,))
define("attractor_centroid", centroid, (9, 3), uniform(-2, -1, 9))
define("attractor_centroid_batch", centroid_batch, (5, 3), (5,), integers(-3, 5, 8, 4))
define("attractor_distance", distance, X, C)
define("attractor_distance_per_feature", lambda X, c: (X - c) * np.exp(-abs(X - c) / PHI), X, C)
define("retrocausal_harmonize", harmonize, X, C, W, lam=0.3)
define(
    "retrocausal_harmonize_full",
    lambda X, H, c, w, lam: (1 - lam) * H + lam * harmonize(X, c, w, 1),
    X,
    X,
    C,
    W,
    lam=0.3,
)
define("syntony_gradient", lambda X, c, s: (1 - s[:, None]) ** 2 * (c - X), X, C, W)
for layer in (1, 2):
    define("hybrid_backward_dispatch", dispatch, X, X, C, W, layer=layer, threshold_layer=2, lam=0.3)

# Matrix products

define("wmma_syntonic", lambda A, B: A @ B, (5, 19), (19, 3))
define("wmma_syntonic", lambda A, B, phi_scale: A @ B / PHI, (5, 19), (19, 3), phi_scale=True)
define("wmma_golden_weighted", lambda A, B: A * [gauss(k) for k in range(len(B))] @ B, (5, 19), (19, 3))
define("wmma_golden_weighted", lambda A, B, w: A * w @ B, (5, 19), (19, 3), (19,))

# Gather and scatter

GATHER = ((50,), integers(0, 50, 90))
SCATTER = ((33,), integers(0, 33, 90), (90,))


def scatter(dst, idx, src, active=lambda i: True, add=False):
    for i in filter(active, range(len(idx))):
        dst[idx[i]] = src[i] + (dst[idx[i]] if add else 0)
    return dst


def above(dst, idx, src, score=None, threshold=24):
    return scatter(dst, idx, src, lambda i: (src if score is None else score)[i] > threshold)


def gate(k):
    return 6.168691769624717 if k == 4 else PHI**k if k in (3, 5, 7, 11, 13, 17, 23, 29, 43, 47) else 1


def e8_roots():
    whole = [r for r in itertools.product((-1, 0, 1), repeat=8) if sum(map(abs, r)) == 2]
    halves = [r for r in itertools.product((-0.5, 0.5), repeat=8) if r.count(-0.5) % 2 == 0]
    return sorted(whole + halves)


define("gather", lambda src, idx: src[idx], *GATHER)
define("scatter", scatter, *SCATTER)
define("scatter_add", functools.partial(scatter, add=True), *SCATTER)
define("gather_phi_weighted", lambda src, idx: weighted(geo, src[idx]), *GATHER)
define("gather_phi_weighted", lambda src, idx, w: weighted(geo, w * src[idx]), *GATHER, (90,))
define("scatter_golden", lambda dst, idx, src: scatter(dst, idx, weighted(gauss, src), add=True), *SCATTER)
define("scatter_mersenne_stable", lambda dst, idx, src: scatter(dst, idx, src, lambda i: idx[i] in MERSENNE), *SCATTER)
define("gather_lucas_shadow", lambda src, idx: weighted(alt, src[idx]), *GATHER)
for modulus, period in {2: 3, 3: 8, 5: 20, 7: 16, 10: 60}.items():
    define(
        "gather_pisano_hooked", lambda src, idx, p, P=period: src[idx % P], (60,), integers(-500, 500, 30), p=modulus
    )
define(
    "gather_e8_roots",
    lambda src: np.array([src[(2 * np.array(r) + 2).astype(int), range(8)].sum() for r in e8_roots()]),
    (5, 8),
)
define("scatter_golden_cone", lambda dst, idx, src: scatter(dst, idx, src, lambda i: i < 36), *SCATTER)
define(
    "gather_transcendence_gate",
    lambda src, idx: src[idx] * list(map(gate, idx)),
    (60,),
    lambda rng: rng.permutation(60),
)
define("scatter_consciousness_threshold", above, *SCATTER[:2], uniform(0, 48, 90))
define("scatter_consciousness_threshold", above, *SCATTER, (90,), threshold=0.2)

# Reductions

VALUES = (7, 20)


def entropy(p):
    return -sum(value * math.log(value) for value in p.flat if value > 0)


def norm(x):
    return np.sqrt((abs(x) ** 2).sum())


for name in ("sum", "mean", "max", "min"):
    define(f"reduce_{name}", getattr(np, name), VALUES)
for name in ("reduce_norm_l2", "reduce_norm"):
    define(name, norm, VALUES)
define("reduce_e8_norm", lambda x: norm(x.flat[:240]), (2, 125))
define("reduce_sum_rows", lambda x: x.sum(1), VALUES)
define("reduce_sum_cols", lambda x: x.sum(0), VALUES)
for name, weight in {"golden_weighted": gauss, "phi_scaled": geo, "lucas_shadow": alt}.items():
    define(f"reduce_sum_{name}", lambda x, weight=weight: weighted(weight, x).sum(), VALUES)
define("reduce_sum_mersenne_stable", lambda x: weighted(MERSENNE.__contains__, x).sum(), VALUES)
for options in ({"N": 248}, {"N": 14, "sign": -1}):
    define("reduce_sum_q_corrected", lambda x, N, sign=1: (1 + sign * 0.027395146920 / N) * x.sum(), VALUES, **options)
for options in ({}, {"target": 0.1}):
    define("reduce_variance_golden_target", lambda x, target=1 / PHI: ((x - target) ** 2).sum(), VALUES, **options)
    define(
        "reduce_syntony_deviation",
        lambda x, target=1 / PHI: abs(1 - entropy(x) / math.log(x.size) - target),
        VALUES,
        **options,
    )
define("reduce_syntony", lambda x: entropy(x**2 / (x**2).sum()), VALUES)
define("reduce_consciousness_count", lambda x: (x > 24).sum(), uniform(0, 48, 50))
define("reduce_consciousness_count", lambda x, threshold: (x > threshold).sum(), VALUES, threshold=0.5)

# Interpolation


def node(G, indices, mode):
    """`indices` are in the order x, y, z."""
    for k, n in zip(indices[::-1], G.shape, strict=True):
        if mode == "zero" and not 0 <= k < n:
            return 0.0
        r = k % max(2 * n - 2, 1)
        G = G[{"wrap": k % n, "reflect": min(r, 2 * n - 2 - r)}.get(mode, min(max(k, 0), n - 1))]
    return G


def linear(f, c):
    return np.where(c, f, 1 - f).prod()


def interpolate(G, P, mode="clamp", weight=linear):
    def at(p):
        corners = np.array(list(itertools.product((0, 1), repeat=len(p))))
        weights = [weight(p - np.floor(p), c) for c in corners]
        return np.average(
            [node(G, [math.floor(x) + int(k) for x, k in zip(p, c, strict=True)], mode) for c in corners],
            weights=weights,
        )

    return np.array([at(p) for p in P])


def in_time(weights):
    """`weights` maps t, its floor, its fraction and the number of frames to {frame: weight}."""

    def at(G, p):
        taps = weights(p[0], math.floor(p[0]), p[0] % 1, len(G))
        samples = [interpolate(G[min(max(j, 0), len(G) - 1)], [p[1:]])[0] for j in taps]
        return np.average(samples, weights=list(taps.values())) if taps else 0.0

    return lambda G, P: np.array([at(G, p) for p in P])


def golden_decay(G, P, decay=1 / PHI):
    return interpolate(G, P, weight=lambda f, c: math.exp(-decay * norm(f - c) ** 2))


def window(t, k, u, T):
    return {j: math.exp(-abs(j - round_away(t)) / PHI) for j in range(T) if abs(j - round_away(t)) <= 3}


GRID, POINTS = (3, 4, 5), uniform(-3, 7, 25, 3)
TIMED = ((4, 2, 3, 2), lambda rng: rng.uniform([-6, -1, -1, -1], [9, 2, 3, 2], (25, 4)))
define("trilinear", interpolate, GRID, POINTS)
for mode, grid in itertools.product(("clamp", "zero", "wrap", "reflect"), (GRID, (2, 1, 3))):
    define("trilinear", interpolate, grid, uniform(-1.5, 1.5, 12, 3), mode=mode)
define("trilinear", interpolate, GRID, uniform(-40, 40, 25, 3), mode="reflect")
define("trilinear_toroidal", functools.partial(interpolate, mode="wrap"), GRID, POINTS)
define("bilinear", interpolate, (4, 5), uniform(-1, 5, 25, 2))
define("trilinear_phi_weighted", functools.partial(interpolate, weight=lambda f, c: PHI ** -norm(f - c)), GRID, POINTS)
define("trilinear_golden_decay", golden_decay, GRID, POINTS)
define("trilinear_golden_decay", golden_decay, GRID, POINTS, decay=3.0)
define("trilinear_causal", in_time(lambda t, k, u, T: {k - 1: 1 - u, k: u}), *TIMED)
define("trilinear_retrocausal", in_time(lambda t, k, u, T: {k: PHI**-u, k + 1: PHI ** (u - 1)}), *TIMED)
define("trilinear_symmetric", in_time(lambda t, k, u, T: {k - 1: (1 - u) / 2, k: 0.5, k + 1: u / 2}), *TIMED)
define("trilinear_acausal", in_time(window), *TIMED)

# Complex

Z = (12,)


def quantize(z, k=1):
    steps = np.reshape([round_away(np.angle(one) * k / math.pi) for one in z.flat], z.shape)
    return abs(z) * np.exp(1j * math.pi / k * steps)


def berry(z, dz=None):
    return -(z.conj() * (np.roll(z, -1) - z if dz is None else dz)).imag.sum()


define("arg", np.angle, ANY)
define("normalize_phase", lambda z: z / abs(z), ANY)
define("rotate_phase", lambda z, theta: z * np.exp(1j * theta), ANY, theta=0.7)
define("golden_rotate", lambda z: z * np.exp(1.9416110387254664j), ANY)
define("phase_syntony", lambda z, s: z * np.exp(1j * math.pi * s), ANY, uniform(-1, 1, *ANY))
define("quantize_phase_pi", quantize, ANY)
define("quantize_phase_pi", quantize, ANY, k=5)
define("conj", np.conj, ANY)
define("probability", lambda z: abs(z) ** 2, ANY)
define("hermitian_inner", np.vdot, Z, Z)
define("phi_weighted_sum", lambda z: weighted(geo, z).sum(), Z)
define("berry_phase", berry, Z)
define("berry_phase", berry, Z, Z)
define("normalize_wavefunction", lambda z: z / norm(z), Z)

# Attention


def attention(factor=lambda i, j: 1.0, causal=False):
    def function(Q, K, V, s=None, scale=None):
        size = Q.shape[2]
        m = np.array([[factor(i, j) for j in range(size)] for i in range(size)])
        if s is not None:
            m = (s[..., :, None] + s[..., None, :]) / 2
        a = np.einsum("bhid,bhjd->bhij", Q, K) * (Q.shape[3] ** -0.5 if scale is None else scale) * m
        return softmax(np.where(np.tri(size, dtype=bool) | (not causal), a, -np.inf), axis=3) @ V

    return function


for shape, options in (((2, 1, 5, 3), {}), ((1, 2, 530, 8), {"scale": 0.6})):
    define("flash_attention", attention(), *[shape] * 3, **options)
    define("flash_attention_causal", attention(causal=True), *[shape] * 3, **options)
    define("flash_attention_syntony", attention(), *[shape] * 3, shape[:3], **options)
    define("flash_attention_golden", attention(lambda i, j: gauss(abs(i - j))), *[shape] * 3, **options)
    define(
        "flash_attention_retrocausal", attention(lambda i, j: 1.0 if j <= i else geo(j - i)), *[shape] * 3, **options
    )
define("flash_attention_mersenne_127", attention(), *[(1, 1, 2, 127)] * 3)
