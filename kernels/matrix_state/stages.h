// The stages of E63m's chunks, one launch each, by what they write. jobs.h has the method and the arrays.
#pragma once

#include "common/target.h"
#include "matrix_state/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// What the workspace can hold without the state, for the whole sequence.
Status fill_workspace(const Chunk& chunk, const Context& context);
// The chunk's steps, one after the other: kR, kV and kW, or in backward kGradValue and kGradProbe.
Status serial_steps(const Chunk& chunk, const Context& context);
// y, the trace, `writes` and the carry's decay.
Status read_out(const Chunk& chunk, const Context& context);

// ---- Backward ----

// kGradValue, as serial_steps wants to find it.
Status seed_gradients(const Chunk& chunk, const Context& context);
// `keep_terms`, and in grad_gate the whole gradient of w.
Status sum_keep_terms(const Chunk& chunk, const Context& context);
// The `weights` of keys and queries.
Status weigh_pairs(const Chunk& chunk, const Context& context);
// grad_value, grad_gate, the `weights` of the state and its gradient, and the carry's decay.
Status finish_gradients(const Chunk& chunk, const Context& context);

// ---- Around BLAS. The carry is brought up to date a chunk late, along with the copy of the rows. ----

// The carry, and the chunk's rows.
Status load_rows(const Chunk& chunk, const Context& context);
// grad_key and grad_query, copied from grad_rows.
Status store_gradients(const Chunk& chunk, const Context& context);
// The carry after the last chunk.
Status close_carry(const Chunk& chunk, const Context& context);

// ---- The direct products. They read the first state from `checkpoint`, and the last one's gradient from `rounded`.

// The `dots` that other stages read.
Status direct_dots(const Chunk& chunk, const Context& context);
// grad_key and grad_query.
Status direct_gradients(const Chunk& chunk, const Context& context);
// The carry after the chunk, and `rounded` too.
Status direct_fold(const Chunk& chunk, const Context& context);

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
