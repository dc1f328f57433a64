// The requests to accelerate, and their reports. Our kernels are in the dispatcher while any request lasts.
#include <torch/custom_class.h>
#include <torch/library.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <sstream>
#include <vector>

#include "accelerate/call_summary.h"
#include "elman/accelerate.h"

namespace elman {

// Guarded by the mutex of Process.
struct Acceleration::Request {
  bool stopped = false;
  std::map<std::pair<ops::CallSummary, ops::Route>, int64_t> counts;
  int64_t unlisted = 0;
};

namespace {

// Sequences of many lengths make many distinct calls, and a service may run for months.
constexpr size_t kMostLines = 1000;

struct Process {
  std::mutex mutex;
  int64_t lasting = 0;  // requests that have not stopped, with or without a handle
  std::vector<std::weak_ptr<Acceleration::Request>> reporting;
  std::unique_ptr<torch::Library> kernels;
};

// Never destroyed, since other threads may still run layers while the process exits.
Process& process() {
  static auto* const instance = new Process;
  return *instance;
}

std::ostream& operator<<(std::ostream& out, const ops::CallSummary& call) {
  out << call.cell << (call.cell_op ? "_cell" : "") << " T=" << call.steps << " B=" << call.batch
      << " I=" << call.input_size << " H=" << call.hidden_size;
  if (call.proj_size > 0) out << " proj_size=" << call.proj_size;
  if (call.layers != 1) out << " layers=" << call.layers;
  return out << (call.bidirectional ? " bidirectional" : "") << (call.packed ? " packed" : "") << ' '
             << c10::getDtypeNames(call.type).first << ' ' << call.device << (call.gradients ? " with gradients" : "");
}

std::string calls(int64_t count) { return c10::str(count, count == 1 ? " call" : " calls"); }

}  // namespace

Acceleration accelerate() {
  auto request = std::make_shared<Acceleration::Request>();
  Process& state = process();
  const std::lock_guard lock(state.mutex);
  if (!state.kernels) state.kernels = ops::replace_aten_kernels();
  std::erase_if(state.reporting, [](const auto& other) { return other.expired(); });
  state.reporting.push_back(request);
  ++state.lasting;
  return Acceleration(std::move(request));
}

void Acceleration::stop() {
  Process& state = process();
  const std::lock_guard lock(state.mutex);
  if (std::exchange(request_->stopped, true)) return;
  std::erase_if(state.reporting, [&](const auto& other) { return other.lock() == request_; });
  if (--state.lasting == 0) state.kernels.reset();
}

std::string Acceleration::report() const {
  const std::lock_guard lock(process().mutex);
  if (request_->counts.empty()) return "No recurrent layer of PyTorch's was called.";
  std::ostringstream text;
  const char* separator = "";
  for (const auto& [line, count] : request_->counts) {
    const auto& [call, route] = line;
    text << std::exchange(separator, "\n") << call << ", " << calls(count) << ": "
         << (route.ours ? "Elman, " : "PyTorch, because ") << route.detail;
  }
  if (request_->unlisted > 0) text << "\nand " << calls(request_->unlisted) << " of other sizes";
  return text.str();
}

void ops::record(const CallSummary& call, const Route& route) {
  const std::pair line(call, route);
  Process& state = process();
  const std::lock_guard lock(state.mutex);
  for (const auto& weak : state.reporting) {
    if (const auto request = weak.lock()) {
      const bool listed = request->counts.size() < kMostLines || request->counts.contains(line);
      ++(listed ? request->counts[line] : request->unlisted);
    }
  }
}

// The handle behind Python's elman.accelerate().
struct PythonAcceleration : torch::CustomClassHolder {
  Acceleration handle = accelerate();

  std::string report() { return handle.report(); }
  void stop() { handle.stop(); }
};

TORCH_LIBRARY_FRAGMENT(elman, library) {
  library.class_<PythonAcceleration>("Acceleration")
      .def(torch::init<>())
      .def("report", &PythonAcceleration::report)
      .def("stop", &PythonAcceleration::stop);
}

}  // namespace elman
