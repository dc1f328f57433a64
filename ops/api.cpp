// The typed functions of elman/ops.h.
#include "dispatch.h"
#include "elman/ops.h"

namespace elman {

using at::Tensor;
using ops::call;

Result e61(const Tensor& x, const Tensor& W_alpha, const OptionalTensor& b_alpha, const Tensor& W_v,
           const OptionalTensor& b_v, const OptionalTensor& h0, const OptionalTensor& lengths,
           const OptionalTensor& reset, bool reverse, bool self_gate, std::string_view algorithm) {
  return call<e61>("elman::e61", x, W_alpha, b_alpha, W_v, b_v, h0, lengths, reset, reverse, self_gate, algorithm);
}

Result e62(const Tensor& x, const Tensor& W_k, const OptionalTensor& b_k, const Tensor& W_v, const OptionalTensor& b_v,
           const OptionalTensor& h0, const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse,
           bool self_gate, std::string_view algorithm) {
  return call<e62>("elman::e62", x, W_k, b_k, W_v, b_v, h0, lengths, reset, reverse, self_gate, algorithm);
}

Result e63(const Tensor& x, const Tensor& W_alpha, const OptionalTensor& b_alpha, const Tensor& W_h, const Tensor& W_x,
           const OptionalTensor& b, const OptionalTensor& h0, const OptionalTensor& lengths,
           const OptionalTensor& reset, bool reverse, bool self_gate, std::string_view algorithm) {
  return call<e63>("elman::e63", x, W_alpha, b_alpha, W_h, W_x, b, h0, lengths, reset, reverse, self_gate, algorithm);
}

Result e63m(const Tensor& x, const Tensor& W_k, const Tensor& W_q, const Tensor& W_x, const Tensor& W_r,
            const OptionalTensor& b, const Tensor& W_alpha, const OptionalTensor& b_alpha, const OptionalTensor& h0,
            const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse, double scale,
            std::string_view algorithm) {
  return call<e63m>("elman::e63m", x, W_k, W_q, W_x, W_r, b, W_alpha, b_alpha, h0, lengths, reset, reverse, scale,
                    algorithm);
}

Result min_gru(const Tensor& x, const Tensor& W_z, const OptionalTensor& b_z, const Tensor& W_h,
               const OptionalTensor& b_h, const OptionalTensor& h0, const OptionalTensor& lengths,
               const OptionalTensor& reset, bool reverse, bool positive, std::string_view algorithm) {
  return call<min_gru>("elman::min_gru", x, W_z, b_z, W_h, b_h, h0, lengths, reset, reverse, positive, algorithm);
}

Result min_lstm(const Tensor& x, const Tensor& W_f, const OptionalTensor& b_f, const Tensor& W_i,
                const OptionalTensor& b_i, const Tensor& W_h, const OptionalTensor& b_h, const OptionalTensor& h0,
                const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse, bool positive,
                std::string_view algorithm) {
  return call<min_lstm>("elman::min_lstm", x, W_f, b_f, W_i, b_i, W_h, b_h, h0, lengths, reset, reverse, positive,
                        algorithm);
}

Result s5(const Tensor& u, const Tensor& Lambda, const Tensor& B, const Tensor& C, const Tensor& D, const Tensor& dt,
          const OptionalTensor& h0, const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse,
          std::string_view algorithm) {
  return call<s5>("elman::s5", u, Lambda, B, C, D, dt, h0, lengths, reset, reverse, algorithm);
}

LstmResult lstm(const Tensor& x, at::TensorList params, const OptionalTensor& h0, const OptionalTensor& c0,
                const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse, std::int64_t num_layers,
                bool bidirectional, double dropout, const OptionalTensor& batch_sizes, std::string_view algorithm) {
  return call<lstm>("elman::lstm", x, params, h0, c0, lengths, reset, reverse, num_layers, bidirectional, dropout,
                    batch_sizes, algorithm);
}

Result gru(const Tensor& x, at::TensorList params, const OptionalTensor& h0, const OptionalTensor& lengths,
           const OptionalTensor& reset, bool reverse, std::int64_t num_layers, bool bidirectional, double dropout,
           const OptionalTensor& batch_sizes, std::string_view algorithm) {
  return call<gru>("elman::gru", x, params, h0, lengths, reset, reverse, num_layers, bidirectional, dropout,
                   batch_sizes, algorithm);
}

Result rnn_tanh(const Tensor& x, at::TensorList params, const OptionalTensor& h0, const OptionalTensor& lengths,
                const OptionalTensor& reset, bool reverse, std::int64_t num_layers, bool bidirectional, double dropout,
                const OptionalTensor& batch_sizes, std::string_view algorithm) {
  return call<rnn_tanh>("elman::rnn_tanh", x, params, h0, lengths, reset, reverse, num_layers, bidirectional, dropout,
                        batch_sizes, algorithm);
}

Result rnn_relu(const Tensor& x, at::TensorList params, const OptionalTensor& h0, const OptionalTensor& lengths,
                const OptionalTensor& reset, bool reverse, std::int64_t num_layers, bool bidirectional, double dropout,
                const OptionalTensor& batch_sizes, std::string_view algorithm) {
  return call<rnn_relu>("elman::rnn_relu", x, params, h0, lengths, reset, reverse, num_layers, bidirectional, dropout,
                        batch_sizes, algorithm);
}

Result slstm(const Tensor& x, const Tensor& W_i, const OptionalTensor& b_i, const Tensor& W_f,
             const OptionalTensor& b_f, const Tensor& W_z, const OptionalTensor& b_z, const Tensor& W_o,
             const OptionalTensor& b_o, const Tensor& R, const OptionalTensor& h0, const OptionalTensor& lengths,
             const OptionalTensor& reset, bool reverse, std::string_view algorithm) {
  return call<slstm>("elman::slstm", x, W_i, b_i, W_f, b_f, W_z, b_z, W_o, b_o, R, h0, lengths, reset, reverse,
                     algorithm);
}

Result e61_recurrence(const Tensor& gate, const Tensor& value, const OptionalTensor& h0, const OptionalTensor& lengths,
                      const OptionalTensor& reset, bool reverse, bool self_gate, std::string_view algorithm) {
  return call<e61_recurrence>("elman::e61_recurrence", gate, value, h0, lengths, reset, reverse, self_gate, algorithm);
}

Result e62_recurrence(const Tensor& gate, const Tensor& value, const OptionalTensor& h0, const OptionalTensor& lengths,
                      const OptionalTensor& reset, bool reverse, bool self_gate, std::string_view algorithm) {
  return call<e62_recurrence>("elman::e62_recurrence", gate, value, h0, lengths, reset, reverse, self_gate, algorithm);
}

Result e63_recurrence(const Tensor& gate, const Tensor& value, const Tensor& W_h, const OptionalTensor& h0,
                      const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse, bool self_gate,
                      std::string_view algorithm) {
  return call<e63_recurrence>("elman::e63_recurrence", gate, value, W_h, h0, lengths, reset, reverse, self_gate,
                              algorithm);
}

Result e63m_recurrence(const Tensor& key, const Tensor& query, const Tensor& value, const Tensor& gate,
                       const Tensor& W_r, const OptionalTensor& h0, const OptionalTensor& lengths,
                       const OptionalTensor& reset, bool reverse, double scale, std::string_view algorithm) {
  return call<e63m_recurrence>("elman::e63m_recurrence", key, query, value, gate, W_r, h0, lengths, reset, reverse,
                               scale, algorithm);
}

Result min_gru_recurrence(const Tensor& gate, const Tensor& value, const OptionalTensor& h0,
                          const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse, bool positive,
                          std::string_view algorithm) {
  return call<min_gru_recurrence>("elman::min_gru_recurrence", gate, value, h0, lengths, reset, reverse, positive,
                                  algorithm);
}

Result min_lstm_recurrence(const Tensor& forget, const Tensor& write, const Tensor& value, const OptionalTensor& h0,
                           const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse, bool positive,
                           std::string_view algorithm) {
  return call<min_lstm_recurrence>("elman::min_lstm_recurrence", forget, write, value, h0, lengths, reset, reverse,
                                   positive, algorithm);
}

Result slstm_recurrence(const Tensor& write, const Tensor& forget, const Tensor& value, const Tensor& output,
                        const Tensor& R, const OptionalTensor& h0, const OptionalTensor& lengths,
                        const OptionalTensor& reset, bool reverse, std::string_view algorithm) {
  return call<slstm_recurrence>("elman::slstm_recurrence", write, forget, value, output, R, h0, lengths, reset, reverse,
                                algorithm);
}

Result linear_scan(const Tensor& a, const Tensor& b, const OptionalTensor& h0, const OptionalTensor& lengths,
                   const OptionalTensor& reset, bool reverse, std::string_view algorithm) {
  return call<linear_scan>("elman::linear_scan", a, b, h0, lengths, reset, reverse, algorithm);
}

std::string chosen_algorithm(std::string_view cell, const Tensor& x, std::int64_t hidden_size) {
  return call<chosen_algorithm>("elman::chosen_algorithm", cell, x, hidden_size);
}

std::string version() { return ELMAN_VERSION; }

}  // namespace elman
