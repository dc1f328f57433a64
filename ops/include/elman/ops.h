// The elman:: ops as typed C++ functions. They go through the dispatcher, so autograd and autocast work as they do in
// Python. Each returns (y, h_n); docs/ops.md has the formulas, shapes and types.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#pragma GCC visibility push(default)
namespace elman {

using Result = std::tuple<at::Tensor, at::Tensor>;
using LstmResult = std::tuple<at::Tensor, at::Tensor, at::Tensor>;  // y, h_n, c_n
using OptionalTensor = std::optional<at::Tensor>;

// Whole layers: a projection of x [T, B, I], then the recurrence.

Result e61(const at::Tensor& x, const at::Tensor& W_alpha, const OptionalTensor& b_alpha, const at::Tensor& W_v,
           const OptionalTensor& b_v, const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
           const OptionalTensor& reset = {}, bool reverse = false, bool self_gate = true,
           std::string_view algorithm = "auto");

Result e62(const at::Tensor& x, const at::Tensor& W_k, const OptionalTensor& b_k, const at::Tensor& W_v,
           const OptionalTensor& b_v, const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
           const OptionalTensor& reset = {}, bool reverse = false, bool self_gate = true,
           std::string_view algorithm = "auto");

Result e63(const at::Tensor& x, const at::Tensor& W_alpha, const OptionalTensor& b_alpha, const at::Tensor& W_h,
           const at::Tensor& W_x, const OptionalTensor& b, const OptionalTensor& h0 = {},
           const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
           bool self_gate = true, std::string_view algorithm = "auto");

Result e63m(const at::Tensor& x, const at::Tensor& W_k, const at::Tensor& W_q, const at::Tensor& W_x,
            const at::Tensor& W_r, const OptionalTensor& b, const at::Tensor& W_alpha, const OptionalTensor& b_alpha,
            const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {}, const OptionalTensor& reset = {},
            bool reverse = false, double scale = 1.0, std::string_view algorithm = "auto");

Result min_gru(const at::Tensor& x, const at::Tensor& W_z, const OptionalTensor& b_z, const at::Tensor& W_h,
               const OptionalTensor& b_h, const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
               const OptionalTensor& reset = {}, bool reverse = false, bool positive = false,
               std::string_view algorithm = "auto");

Result min_lstm(const at::Tensor& x, const at::Tensor& W_f, const OptionalTensor& b_f, const at::Tensor& W_i,
                const OptionalTensor& b_i, const at::Tensor& W_h, const OptionalTensor& b_h,
                const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {}, const OptionalTensor& reset = {},
                bool reverse = false, bool positive = false, std::string_view algorithm = "auto");

Result s5(const at::Tensor& u, const at::Tensor& Lambda, const at::Tensor& B, const at::Tensor& C, const at::Tensor& D,
          const at::Tensor& dt, const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
          const OptionalTensor& reset = {}, bool reverse = false, std::string_view algorithm = "auto");

// Stacks of the classic layers. `params` is PyTorch's flat list: for each layer and direction W_ih, W_hh, perhaps b_ih
// and b_hh, and for an LSTM perhaps W_hr. States are [layers * directions, B, .].

LstmResult lstm(const at::Tensor& x, at::TensorList params, const OptionalTensor& h0 = {},
                const OptionalTensor& c0 = {}, const OptionalTensor& lengths = {}, const OptionalTensor& reset = {},
                bool reverse = false, std::int64_t num_layers = 1, bool bidirectional = false, double dropout = 0.0,
                const OptionalTensor& batch_sizes = {}, std::string_view algorithm = "auto");

Result gru(const at::Tensor& x, at::TensorList params, const OptionalTensor& h0 = {},
           const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
           std::int64_t num_layers = 1, bool bidirectional = false, double dropout = 0.0,
           const OptionalTensor& batch_sizes = {}, std::string_view algorithm = "auto");

Result rnn_tanh(const at::Tensor& x, at::TensorList params, const OptionalTensor& h0 = {},
                const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                std::int64_t num_layers = 1, bool bidirectional = false, double dropout = 0.0,
                const OptionalTensor& batch_sizes = {}, std::string_view algorithm = "auto");

Result rnn_relu(const at::Tensor& x, at::TensorList params, const OptionalTensor& h0 = {},
                const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                std::int64_t num_layers = 1, bool bidirectional = false, double dropout = 0.0,
                const OptionalTensor& batch_sizes = {}, std::string_view algorithm = "auto");

Result slstm(const at::Tensor& x, const at::Tensor& W_i, const OptionalTensor& b_i, const at::Tensor& W_f,
             const OptionalTensor& b_f, const at::Tensor& W_z, const OptionalTensor& b_z, const at::Tensor& W_o,
             const OptionalTensor& b_o, const at::Tensor& R, const OptionalTensor& h0 = {},
             const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
             std::string_view algorithm = "auto");

// Recurrences alone, on pre-activations [T, B, .] that already include their biases.

Result e61_recurrence(const at::Tensor& gate, const at::Tensor& value, const OptionalTensor& h0 = {},
                      const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                      bool self_gate = true, std::string_view algorithm = "auto");

Result e62_recurrence(const at::Tensor& gate, const at::Tensor& value, const OptionalTensor& h0 = {},
                      const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                      bool self_gate = true, std::string_view algorithm = "auto");

Result e63_recurrence(const at::Tensor& gate, const at::Tensor& value, const at::Tensor& W_h,
                      const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
                      const OptionalTensor& reset = {}, bool reverse = false, bool self_gate = true,
                      std::string_view algorithm = "auto");

Result e63m_recurrence(const at::Tensor& key, const at::Tensor& query, const at::Tensor& value, const at::Tensor& gate,
                       const at::Tensor& W_r, const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
                       const OptionalTensor& reset = {}, bool reverse = false, double scale = 1.0,
                       std::string_view algorithm = "auto");

Result min_gru_recurrence(const at::Tensor& gate, const at::Tensor& value, const OptionalTensor& h0 = {},
                          const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                          bool positive = false, std::string_view algorithm = "auto");

Result slstm_recurrence(const at::Tensor& write, const at::Tensor& forget, const at::Tensor& value,
                        const at::Tensor& output, const at::Tensor& R, const OptionalTensor& h0 = {},
                        const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                        std::string_view algorithm = "auto");

Result min_lstm_recurrence(const at::Tensor& forget, const at::Tensor& write, const at::Tensor& value,
                           const OptionalTensor& h0 = {}, const OptionalTensor& lengths = {},
                           const OptionalTensor& reset = {}, bool reverse = false, bool positive = false,
                           std::string_view algorithm = "auto");

Result linear_scan(const at::Tensor& a, const at::Tensor& b, const OptionalTensor& h0 = {},
                   const OptionalTensor& lengths = {}, const OptionalTensor& reset = {}, bool reverse = false,
                   std::string_view algorithm = "auto");

// What algorithm="auto" picks for the op named `cell`, on an input like x.
std::string chosen_algorithm(std::string_view cell, const at::Tensor& x, std::int64_t hidden_size);

// The library's version, such as "1.2.3".
std::string version();

}  // namespace elman
#pragma GCC visibility pop
