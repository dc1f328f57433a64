// The sizes of a dense cell, for each hidden unit.
#pragma once

#include "common/types.h"

namespace elman::kernels {

// A cell's formulas start from its pre-activations z. These are its inputs, with the products added to the last ones,
// and then any products that stay apart. A GRU has z = (x0 + p0, x1 + p1, x2, p2), and E63 z = (x0, x1 + p0).
struct DenseLayout {
  static constexpr int kMostValues = 4, kMostStates = 4;

  int inputs = 0;        // projections of x
  int products = 0;      // H x H blocks of W_hh, one for each gate that depends on h: 4 for an LSTM, 3 for a GRU
  int apart = 0;         // how many of the products, the last ones, are not added to their input
  int states = 1;        // the first is h, which W_hh multiplies
  bool reads_h = false;  // whether the formulas use the old h other than through the products

  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int values() const { return inputs + apart; }
  // The first values are inputs that have no product, so saving them for backward would only copy them.
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int unsaved() const { return inputs - products; }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int value_of_product(int product) const {
    return unsaved() + product + (product < products - apart ? 0 : apart);
  }
  // Or a negative number, if it has none.
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int product_of_value(int value) const {
    if (value >= inputs) return value - apart - unsaved();
    return value < inputs - apart ? value - unsaved() : -1;
  }

  // A round's matrix has rows() rows for each unit. Its message is parts() vectors of H values: h in forward, and in
  // backward the gradient of each product.
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int rows(bool backward) const { return backward ? 1 : products; }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int parts(bool backward) const { return backward ? products : 1; }

  // How many [T, B, H] arrays a round reads, and how many it writes (passes.h).
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int loads(bool backward) const {
    return backward ? values() + states + (reads_h ? 1 : 0) : inputs;
  }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int stores(bool backward) const {
    return backward ? values() : 1 + values() - unsaved() + states;
  }
};

}  // namespace elman::kernels
