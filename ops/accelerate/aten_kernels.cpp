// Kernels with the signatures of aten::lstm, gru, rnn_tanh, rnn_relu and their cell ops. Each passes its call to the
// elman:: op of the same name, or back to PyTorch's own code.
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/gru_cell_native.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_cell_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_cell_native.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_cell_native.h>
#include <ATen/ops/rnn_tanh_native.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <array>

#include "accelerate/route.h"
#include "elman/ops.h"

namespace elman::ops {
namespace {

using at::Tensor;
using at::TensorList;

// A cell has its name, its types of state and result in aten, our op, and PyTorch's own code.

struct Lstm {
  static constexpr const char* kName = "lstm";
  static constexpr size_t kStates = 2;
  using State = TensorList;
  using Result = std::tuple<Tensor, Tensor, Tensor>;

  static Result ours(const Tensor& x, TensorList params, State state, auto&&... rest) {
    return elman::lstm(x, params, state[0], state[1], rest...);
  }
  static Result theirs(auto&&... arguments) { return at::native::lstm(arguments...); }
  static constexpr auto kTheirCell = at::native::lstm_cell;
};

template <auto kOurs>
struct OneState {
  static constexpr size_t kStates = 1;
  using State = const Tensor&;
  using Result = std::tuple<Tensor, Tensor>;

  static Result ours(const Tensor& x, TensorList params, TensorList state, auto&&... rest) {
    return kOurs(x, params, state[0], rest...);
  }
};

struct Gru : OneState<elman::gru> {
  static constexpr const char* kName = "gru";
  static Result theirs(auto&&... arguments) { return at::native::gru(arguments...); }
  static constexpr auto kTheirCell = at::native::gru_cell;
};

struct RnnTanh : OneState<elman::rnn_tanh> {
  static constexpr const char* kName = "rnn_tanh";
  static Result theirs(auto&&... arguments) { return at::native::rnn_tanh(arguments...); }
  static constexpr auto kTheirCell = at::native::rnn_tanh_cell;
};

struct RnnRelu : OneState<elman::rnn_relu> {
  static constexpr const char* kName = "rnn_relu";
  static Result theirs(auto&&... arguments) { return at::native::rnn_relu(arguments...); }
  static constexpr auto kTheirCell = at::native::rnn_relu_cell;
};

// Who a kernel serves: the whole process through aten's ops, or the runtime's own models through private copies of
// them.
enum class Client { kProcess, kRuntime };

template <class Cell, Client kClient>
struct Kernels {
  using State = typename Cell::State;
  using Result = typename Cell::Result;
  using CellResult = std::conditional_t<Cell::kStates == 1, Tensor, std::tuple<Tensor, Tensor>>;

  static Result padded(const Tensor& x, State state, TensorList params, bool has_biases, int64_t layers, double dropout,
                       bool train, bool bidirectional, bool batch_first) {
    const AtenCall aten{Cell::kName,   x,          {}, state, params, has_biases, layers, train ? dropout : 0,
                        bidirectional, batch_first};
    if (is_ours(aten)) return run(aten);
    return Cell::theirs(x, state, params, has_biases, layers, dropout, train, bidirectional, batch_first);
  }

  static Result packed(const Tensor& data, const Tensor& batch_sizes, State state, TensorList params, bool has_biases,
                       int64_t layers, double dropout, bool train, bool bidirectional) {
    const AtenCall aten{Cell::kName, data,   batch_sizes,         state,        params,
                        has_biases,  layers, train ? dropout : 0, bidirectional};
    if (is_ours(aten)) return run(aten);
    return Cell::theirs(data, batch_sizes, state, params, has_biases, layers, dropout, train, bidirectional);
  }

  static CellResult cell(const Tensor& x, State state, const Tensor& w_ih, const Tensor& w_hh,
                         const OptionalTensor& b_ih, const OptionalTensor& b_hh) {
    c10::SmallVector<Tensor, 4> params{w_ih, w_hh};
    for (const OptionalTensor* bias : {&b_ih, &b_hh}) {
      if (*bias && (*bias)->defined()) params.push_back(**bias);
    }
    AtenCall aten{Cell::kName, x, {}, state, params, params.size() == 4};
    aten.cell_op = true;
    if (!is_ours(aten)) return Cell::kTheirCell(x, state, w_ih, w_hh, b_ih, b_hh);

    c10::SmallVector<Tensor, 2> states;
    for (const Tensor& one : aten.states) states.push_back(one.unsqueeze(0));
    aten.x = x.unsqueeze(0);
    aten.states = states;
    const Result result = run(aten);
    // Not tracked as a view, which could not be detached in place.
    const auto rows = [](const Tensor& last) { return at::_unsafe_view(last, last.sizes().slice(1)); };
    if constexpr (Cell::kStates == 1) {
      return rows(std::get<1>(result));
    } else {
      return {rows(std::get<1>(result)), rows(std::get<2>(result))};
    }
  }

  static bool is_ours(const AtenCall& aten) {
    TORCH_CHECK(aten.states.size() == Cell::kStates, Cell::kName, aten.cell_op ? "_cell" : "",
                " expects two hidden states");
    const CallSummary call = describe(aten);
    const Route route = choose_route(aten, call, /*whatever_the_speed=*/kClient == Client::kRuntime && !aten.cell_op);
    if (kClient == Client::kProcess) record(call, route);
    return route.ours;
  }

  static Result run(const AtenCall& aten) {
    // Our op tells from the number of params whether there are biases.
    const size_t plain = (aten.has_biases ? 4 : 2) * aten.layers * (aten.bidirectional ? 2 : 1);
    const size_t projected = plain + aten.layers * (aten.bidirectional ? 2 : 1);
    TORCH_CHECK(aten.params.size() == plain || aten.params.size() == projected, Cell::kName,
                " got an incorrect number of RNN parameters: expected ", plain, ", but got ", aten.params.size());

    const OptionalTensor none;
    Result result = Cell::ours(aten.batch_first ? aten.x.transpose(0, 1) : aten.x, aten.params, aten.states, none, none,
                               /*reverse=*/false, aten.layers, aten.bidirectional, aten.dropout,
                               aten.batch_sizes.defined() ? OptionalTensor(aten.batch_sizes) : none, "auto");
    if (aten.batch_first) std::get<0>(result) = std::get<0>(result).transpose(0, 1);
    std::get<1>(result) = std::get<1>(result).to(aten.states[0].scalar_type());
    if constexpr (Cell::kStates == 2) std::get<2>(result) = std::get<2>(result).to(aten.states[1].scalar_type());
    return result;
  }
};

// Calls `add(name, kernel)` for each overload of each op, named as in aten.
template <Client kClient>
void for_each_kernel(const auto& add) {
  const auto add_cell = [&]<class Cell>(Cell) {
    using Of = Kernels<Cell, kClient>;
    add(c10::str(Cell::kName, ".input"), TORCH_FN(Of::padded));
    add(c10::str(Cell::kName, ".data"), TORCH_FN(Of::packed));
    add(c10::str(Cell::kName, "_cell"), TORCH_FN(Of::cell));
  };
  std::apply([&](auto... cells) { (add_cell(cells), ...); }, std::tuple<Lstm, Gru, RnnTanh, RnnRelu>());
}

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

// PyTorch registers these ops as CompositeImplicitAutograd, and ours take that same key. Kernels under the keys of the
// devices would tell torch.export and the ONNX exporter that the ops are no longer composite, and change their graphs.
// Both kernels of an op are plain functions with no state, so a call that races with the change runs one or the other.
std::unique_ptr<torch::Library> replace_aten_kernels() {
  // The dispatcher warns of a replaced kernel once in a process. WarnAlways keeps that warning for whoever comes next.
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  const c10::WarningUtils::WarnAlways always;

  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                  c10::DispatchKey::CompositeImplicitAutograd, __FILE__, __LINE__);
  for_each_kernel<Client::kProcess>([&](const std::string& name, auto kernel) { library->impl(name.c_str(), kernel); });
  return library;
}

// elman::_aten_lstm and so on, which the runtime puts into its own copy of a model's graph.
TORCH_LIBRARY_FRAGMENT(elman, library) {
  for_each_kernel<Client::kRuntime>(
      [&](const std::string& name, auto kernel) { library.def(("_aten_" + name).c_str(), kernel); });
}

}  // namespace elman::ops
