// elman::run: a file through the model, a group of sequences at a time.

#include <algorithm>

#include "data/chunking.h"
#include "data/dataset.h"
#include "elman/offline.h"
#include "elman/streams.h"
#include "files/output_file.h"
#include "model/description.h"
#include "streams/state_table.h"

namespace elman {
namespace detail {
namespace {

// One sequence's next steps, in the types that the streams take.
struct Lane {
  std::vector<int64_t> tokens;
  std::vector<float> features;

  StreamInput load(int64_t stream, std::span<const double> values, InputKind kind) {
    if (kind == InputKind::kTokens) {
      tokens.assign(values.begin(), values.end());
    } else {
      features.assign(values.begin(), values.end());
    }
    return {stream, tokens, features};
  }
};

// The .npy file of the outputs, which may be written in any order. What is never written reads as zeros.
class OutputArray {
 public:
  OutputArray(const fs::path& path, const Array& inputs, int64_t width)
      : shape_{inputs.sequences(), inputs.steps(), width}, steps_(inputs.steps()), file_(path) {
    shape_.erase(shape_.begin(), shape_.begin() + (inputs.axes().sequences ? 0 : 1));
    const std::string header = float32_npy_header(shape_);
    header_size_ = std::ssize(header);
    file_.append(header);
    file_.resize(offset_of(inputs.sequences(), 0));
  }

  void write(int64_t sequence, int64_t step, std::span<const float> values) {
    file_.write_at(offset_of(sequence, step), bytes_of(values));
  }

  std::vector<int64_t> commit() {
    file_.commit();
    return shape_;
  }

 private:
  [[nodiscard]] int64_t offset_of(int64_t sequence, int64_t step) const {
    return header_size_ + (sequence * steps_ + step) * shape_.back() * int64_t{sizeof(float)};
  }

  std::vector<int64_t> shape_;
  int64_t steps_;
  int64_t header_size_ = 0;
  AtomicFile file_;
};

class FileRun {
 public:
  FileRun(const Model& model, const Inputs& inputs, OutputArray& outputs, std::function<void()> poll)
      : model_(model), inputs_(inputs), array_(inputs.array()), outputs_(outputs), poll_(std::move(poll)) {}

  void in_pieces(const Chunking& chunking) {
    Streams streams(model_, std::min(chunking.batch, array_.sequences()), kNoGraphs);
    std::vector<Lane> lanes(streams.size());
    for (int64_t first = 0; first < array_.sequences(); first += streams.size()) {
      const int64_t count = std::min(streams.size(), array_.sequences() - first);
      for (int64_t lane = 0; lane < count; ++lane) {
        streams.reset(lane);
      }
      for (int64_t step = 0; step < array_.steps(); step += chunking.seq_len) {
        poll_();
        std::vector<StreamInput> batch;
        for (int64_t lane = 0; lane < count; ++lane) {
          const Piece piece = {first + lane, step, std::min(step + chunking.seq_len, inputs_.length(first + lane))};
          if (piece.size() > 0) {
            batch.push_back(lanes[lane].load(lane, array_.read(piece), model_.info().input));
          }
        }
        const std::vector<StreamOutput> results = streams.advance(batch);
        for (size_t i = 0; i < batch.size(); ++i) {
          write(first + batch[i].stream, step, results[i].status, results[i].values);
        }
      }
    }
  }

  // The sequences of one batch must be equally long.
  void whole(int64_t batch) {
    const ModelInfo& info = model_.info();
    batch = std::min(batch, array_.sequences());
    const std::unique_ptr<StateTable> table = StateTable::create(model_, batch, kNoGraphs);
    for (int64_t first = 0; first < array_.sequences(); first += batch) {
      poll_();
      Round round;
      round.steps = inputs_.length(first);
      if (round.steps == 0) {
        continue;
      }
      for (int64_t lane = 0; lane < std::min(batch, array_.sequences() - first); ++lane) {
        table->write(lane, std::vector<float>(info.state_size));
        round.streams.push_back(lane);
        const std::span<const double> values = array_.read({first + lane, 0, round.steps});
        if (info.input == InputKind::kTokens) {
          round.tokens.insert(round.tokens.end(), values.begin(), values.end());
        } else {
          round.features.insert(round.features.end(), values.begin(), values.end());
        }
      }
      const std::span<const float> values = blaming(model_.path(), [&] { return table->advance(round).values; });
      const int64_t size = round.steps * info.outputs;
      for (const int64_t lane : round.streams) {
        const std::span own = values.subspan(lane * size, size);
        write(first + lane, 0, valid_outputs(own, info) ? StreamStatus::kOk : StreamStatus::kNonFiniteOutput, own);
      }
    }
  }

 private:
  // Nothing here is bound by latency, and a user's module may not allow a capture.
  static constexpr StreamOptions kNoGraphs = {.cuda_graphs = false};

  void write(int64_t sequence, int64_t step, StreamStatus status, std::span<const float> values) {
    if (status != StreamStatus::kOk) {
      fail(array_.path(), status == StreamStatus::kNonFiniteState ? "the state of " : "the outputs of ",
           model_.path().string(), " would not be finite in sequence ", sequence, ", at or after row ", step);
    }
    outputs_.write(sequence, step, values);
  }

  const Model& model_;
  const Inputs& inputs_;
  const Array& array_;
  OutputArray& outputs_;
  std::function<void()> poll_;
};

}  // namespace
}  // namespace detail

std::vector<int64_t> run(const Model& model, const DataFiles& files, const std::filesystem::path& output,
                         const Chunking& chunking, const Log& log, const std::function<bool()>& should_stop) {
  detail::check_chunking(chunking);
  detail::check_distinct(output, {model.path(), files.data, files.lengths});
  detail::check_writable(output);
  return detail::blaming(files.data, [&] {
    const Model fitted = detail::preferring_features(model, detail::features_in(files));
    detail::log_warnings(fitted.info(), log);
    const detail::Inputs inputs(files, fitted.info());
    for (const detail::Finding& finding : inputs.findings()) {
      if (log) {
        log(LogLevel::kWarning, finding.text);
      }
    }
    const auto poll = [&] {
      if (should_stop && should_stop()) {
        detail::fail(output, "not written, because the run was stopped");
      }
    };
    poll();
    detail::OutputArray outputs(output, inputs.array(), fitted.info().outputs);
    detail::FileRun file_run(fitted, inputs, outputs, poll);
    if (fitted.info().streamable()) {
      file_run.in_pieces(chunking);
    } else {
      file_run.whole(detail::whole_sequences(inputs, chunking).batch);
    }
    return outputs.commit();
  });
}

}  // namespace elman
