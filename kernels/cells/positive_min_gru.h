// minGRU with the positive candidate of its paper.
#pragma once

#include "cells/min_gru.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

using PositiveMinGru = WriteGated<Positive>;

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
