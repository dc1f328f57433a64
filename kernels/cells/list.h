// The names by which jobs ask for the cells of table.def.
#pragma once

#include <cstdint>

namespace elman::kernels {

enum class ScanCell : std::uint8_t {
#define ELMAN_SCAN_CELL(name, Formulas, ...) k##Formulas,
#include "cells/table.def"
};

enum class DenseCell : std::uint8_t {
#define ELMAN_DENSE_CELL(name, Formulas, ...) k##Formulas,
#include "cells/table.def"
};

}  // namespace elman::kernels
