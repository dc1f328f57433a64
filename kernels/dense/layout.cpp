#include "dense/jobs.h"
#include "dense_cells.h"  // the build makes it, to include each dense cell's file

namespace elman::kernels {

DenseLayout layout_of(DenseCell cell) {
  constexpr DenseLayout kLayouts[] = {
#define ELMAN_DENSE_CELL(name, Formulas, ...) Formulas<PackOf<float>>::kLayout,
#include "cells/table.def"
  };
  return kLayouts[static_cast<int>(cell)];
}

}  // namespace elman::kernels
