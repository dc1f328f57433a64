// Runs libtorch's own recurrent layers on Elman's kernels: torch::nn::LSTM, GRU and RNN, the functions behind them, and
// TorchScript files that call those. No model, weight or file changes.
#pragma once

#include <memory>
#include <string>

#pragma GCC visibility push(default)
namespace elman {

// One request to accelerate. Copies stand for the same request, and any thread may use them.
class Acceleration {
 public:
  // A line for each distinct call while the request lasted: its sizes, and our algorithm or why libtorch kept it.
  [[nodiscard]] std::string report() const;

  // Withdraws the request. libtorch has its layers back once no other request is left. Destroying the handle does not
  // do this.
  void stop();

  struct Request;

 private:
  friend Acceleration accelerate();
  explicit Acceleration(std::shared_ptr<Request> request) : request_(std::move(request)) {}

  std::shared_ptr<Request> request_;
};

// Takes effect at once, in every thread. A call that our kernels cannot take, or at which libtorch is quicker, stays
// with libtorch.
Acceleration accelerate();

}  // namespace elman
#pragma GCC visibility pop
