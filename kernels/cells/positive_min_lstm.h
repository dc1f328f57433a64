// minLSTM with the positive candidate of its paper.
#pragma once

#include "cells/min_lstm.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

using PositiveMinLstm = NormalizedGates<Positive>;

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
