// Half-precision matrix products.
#pragma once

#include "catalogue/entry.h"

namespace elman::catalogue {

inline Entries matmul_family() {
  return {
      // With beta = 0, addmm ignores its first argument, and scales before it rounds.
      {"wmma_syntonic",
       {at::kHalf},
       "A[M,K] B[K,N]",
       "bool phi_scale=False",
       [](In A, In B, bool phi_scale) { return phi_scale ? at::addmm(A.new_zeros({}), A, B, 0, 1 / kPhi) : A.mm(B); }},
      {"wmma_golden_weighted",
       {at::kHalf},
       "A[M,K] B[K,N] w?[K]",
       [](In A, In B, Maybe w) { return (A * (w ? *w : kGauss.at(positions(0, length(B), B)).to(at::kHalf))).mm(B); }},
  };
}

}  // namespace elman::catalogue
