#include "elman/streams.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>

#include "files/archive.h"
#include "files/file.h"
#include "streams/state_table.h"
#include "streams/turns.h"

namespace elman {

using detail::all_finite;
using detail::cat;
using detail::fail;
using Turn = detail::Turns::Turn;

namespace {

constexpr const char* kSavedState = "stream state";

// Streams times steps in one call of the model. Longer inputs take several rounds, so that one long input among many
// short ones does not pad them all.
constexpr int64_t kRoundCells = 1 << 15;
constexpr int64_t kRoundOutputs = 1 << 24;  // values, which a large vocabulary reaches first

// The most steps in a round while there are other streams, whose calls must wait for its end.
constexpr int64_t kCpuTurnSteps = 128, kGpuTurnSteps = 1024;

// Appends rows of `width` values, and repeats the last one until there are `steps`.
template <class T>
void append_padded(std::vector<T>& batch, std::span<const T> rows, int64_t width, int64_t steps) {
  batch.insert(batch.end(), rows.begin(), rows.end());
  for (int64_t step = std::ssize(rows) / width; step < steps; ++step) {
    batch.insert(batch.end(), rows.end() - width, rows.end());
  }
}

}  // namespace

class Streams::Impl {
  // An input that has passed its checks, and how far it has come.
  struct Job {
    const StreamInput* input;
    StreamOutput* output;
    int64_t steps;
    int64_t done = 0;

    [[nodiscard]] int64_t left() const { return steps - done; }
  };

 public:
  Impl(const Model& model, int64_t streams, const StreamOptions& options)
      : model_(model),
        info_(model_.info()),
        named_in_(streams),
        is_midway_(streams),
        table_(detail::StateTable::create(model, streams, options)) {}

  // Runs work(turn) under the lock, and with libtorch's errors translated.
  template <class Work>
  decltype(auto) guarded(Work work) {
    Turn turn(turns_);
    return detail::blaming(model_.path(), [&] { return work(turn); });
  }

  // The same for work() on one stream.
  template <class Work>
  decltype(auto) guarded(int64_t stream, Work work) {
    check_stream(stream);
    return guarded([&](Turn& turn) {
      turn.wait_until([&] { return !is_midway_[stream]; });
      return work();
    });
  }

  [[nodiscard]] int64_t size() const { return std::ssize(named_in_); }

  void advance(std::span<const StreamInput> inputs, std::span<StreamOutput> outputs, Turn& turn) {
    for (const StreamInput& input : inputs) {
      check_stream(input.stream);
    }
    turn.wait_until(
        [&] { return std::ranges::none_of(inputs, [&](auto& input) { return is_midway_[input.stream]; }); });
    jobs_.clear();
    ++call_;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t steps = count_steps(inputs[i]);
      outputs[i].status = check_values(inputs[i]);
      if (outputs[i].status == StreamStatus::kOk && steps > 0) {
        outputs[i].values.reserve((inputs[i].last_only ? 1 : steps) * info_.outputs);
        jobs_.push_back({&inputs[i], &outputs[i], steps});
      }
    }
    if (jobs_.empty()) {
      return;
    }
    const int64_t steps = next_round_steps(jobs_);
    if (std::all_of(jobs_.begin(), jobs_.end(), [&](const Job& job) { return job.steps <= steps; })) {
      run_round(jobs_);
    } else {
      run_rounds(jobs_, turn);
    }
  }

  void reset(int64_t stream) { table_->write(stream, std::vector<float>(info_.state_size)); }

  [[nodiscard]] std::string save(int64_t stream) const {
    const std::vector<float> state = table_->read(stream);
    std::string saved;
    detail::write_archive(
        kSavedState,
        {{{"model", info_.fingerprint}}, {{"state", "F32", {std::ssize(state)}, detail::bytes_of(std::span(state))}}},
        [&](std::string_view bytes) { saved += bytes; });
    return saved;
  }

  void restore(int64_t stream, std::string_view saved) {
    const std::string source = cat("stream ", stream);
    const detail::Archive archive = detail::read_archive(kSavedState, saved, source);
    const std::string owner = archive.header.at("model");
    if (owner != info_.fingerprint && owner != info_.weights_fingerprint) {
      fail(source, "the saved state is of another model: ", owner, ", and ", model_.path().string(), " is ",
           info_.fingerprint);
    }
    std::vector<float> state(info_.state_size);
    const std::string_view bytes = archive.tensors.at(0).bytes;
    if (bytes.size() != std::span(state).size_bytes()) {
      fail(source, "the saved state has ", bytes.size() / sizeof(float), " values; expected ", state.size());
    }
    std::memcpy(state.data(), bytes.data(), bytes.size());
    table_->write(stream, state);
  }

  void warm_up() { table_->warm_up(); }

 private:
  void check_stream(int64_t stream) const { detail::check_range("stream", stream, 0, size() - 1); }

  // These are the caller's mistakes, so they throw. What the values hold comes from outside, and gets a status.
  int64_t count_steps(const StreamInput& input) {
    if (std::exchange(named_in_[input.stream], call_) == call_) {
      throw UsageError(cat("stream ", input.stream, " is named twice in one call"));
    }
    if (info_.input == InputKind::kTokens) {
      if (!input.features.empty()) {
        throw UsageError(cat("features were given for stream ", input.stream, ", but the model takes tokens"));
      }
      return std::ssize(input.tokens);
    }
    if (!input.tokens.empty()) {
      throw UsageError(cat("tokens were given for stream ", input.stream, ", but the model takes features"));
    }
    if (std::ssize(input.features) % info_.features != 0) {
      throw UsageError(cat("features of stream ", input.stream, " must be whole steps of ", info_.features,
                           " values, got ", input.features.size()));
    }
    return std::ssize(input.features) / info_.features;
  }

  [[nodiscard]] StreamStatus check_values(const StreamInput& input) const {
    const auto unknown = [&](int64_t token) { return token < 0 || token >= info_.vocab_size; };
    if (std::any_of(input.tokens.begin(), input.tokens.end(), unknown)) {
      return StreamStatus::kUnknownToken;
    }
    if (!all_finite(input.features)) {
      return StreamStatus::kNonFiniteInput;
    }
    for (int64_t dt = info_.features - 1; info_.timed && dt < std::ssize(input.features); dt += info_.features) {
      if (input.features[dt] < 0) {
        return StreamStatus::kNegativeTimeStep;
      }
    }
    return StreamStatus::kOk;
  }

  [[nodiscard]] int64_t next_round_steps(const std::vector<Job>& jobs) const {
    const int64_t count = std::ssize(jobs);
    if (2 * std::ranges::count(jobs, 1, &Job::left) >= count) {
      return 1;  // or else the round would be mostly padding
    }
    // A model that takes no lengths can only go as far as the shortest input.
    const auto [shortest, longest] = std::ranges::minmax(jobs, {}, &Job::left);
    const int64_t steps = (table_->takes_lengths() ? longest : shortest).left();
    const int64_t cells = std::min(kRoundCells, kRoundOutputs / info_.outputs);
    const int64_t turn = count == size() ? steps : (info_.device == "cpu" ? kCpuTurnSteps : kGpuTurnSteps);
    return std::min({steps, std::max<int64_t>(cells / count, 1), turn});
  }

  void pack_round(const std::vector<Job>& jobs) {
    round_.steps = next_round_steps(jobs);
    round_.streams.clear();
    round_.lengths.clear();
    round_.tokens.clear();
    round_.features.clear();
    for (const Job& job : jobs) {
      const int64_t steps = std::min(job.left(), round_.steps);
      round_.streams.push_back(job.input->stream);
      round_.lengths.push_back(steps);
      if (info_.input == InputKind::kTokens) {
        append_padded(round_.tokens, job.input->tokens.subspan(job.done, steps), 1, round_.steps);
      } else {
        const int64_t width = info_.features;
        append_padded(round_.features, job.input->features.subspan(job.done * width, steps * width), width,
                      round_.steps);
      }
    }
    if (*std::min_element(round_.lengths.begin(), round_.lengths.end()) == round_.steps) {
      round_.lengths.clear();
    }
  }

  // Calls the model once, and drops the jobs that have finished or failed.
  void run_round(std::vector<Job>& jobs) {
    pack_round(jobs);
    const detail::RoundResult result = table_->advance(round_);
    for (size_t i = 0; i < jobs.size(); ++i) {
      Job& job = jobs[i];
      const int64_t steps = std::min(job.left(), round_.steps);
      const std::span values = result.values.subspan(i * round_.steps * info_.outputs, steps * info_.outputs);
      const bool valid_state = all_finite(result.witnesses.subspan(i * result.witness_size, result.witness_size));
      if (!valid_state || !detail::valid_outputs(values, info_)) {
        table_->undo(static_cast<int64_t>(i), job.input->stream);
        *job.output = {valid_state ? StreamStatus::kNonFiniteOutput : StreamStatus::kNonFiniteState, {}};
        job.done = job.steps;
        continue;
      }
      job.done += steps;
      const std::span wanted = job.input->last_only ? values.last(job.left() == 0 ? info_.outputs : 0) : values;
      job.output->values.insert(job.output->values.end(), wanted.begin(), wanted.end());
    }
    std::erase_if(jobs, [](const Job& job) { return job.left() == 0; });
  }

  // Each round moves the states on, so a failure in a later one must undo the earlier ones. Between rounds, calls on
  // other streams take their turns.
  void run_rounds(std::vector<Job> jobs, Turn& turn) {
    std::vector<int64_t> streams(jobs.size());
    std::transform(jobs.begin(), jobs.end(), streams.begin(), [](const Job& job) { return job.input->stream; });
    const auto put_back = table_->snapshot(streams);
    const auto undo = [&](bool all) {
      for (size_t i = 0; i < jobs.size(); ++i) {
        if (all || jobs[i].output->status != StreamStatus::kOk) {
          put_back(i);
        }
      }
    };
    const auto mark = [&](bool is_midway) {
      for (const int64_t stream : streams) {
        is_midway_[stream] = is_midway;
      }
    };
    mark(true);
    const auto unmark = c10::make_scope_exit([&] { mark(false); });
    try {
      std::vector<Job> unfinished = jobs;
      for (run_round(unfinished); !unfinished.empty(); run_round(unfinished)) {
        turn.let_others_go();
      }
    } catch (...) {
      undo(true);
      throw;
    }
    undo(false);
  }

  detail::Turns turns_;
  Model model_;
  const ModelInfo& info_;
  std::vector<uint64_t> named_in_;  // for each stream, the last call that named it
  uint64_t call_ = 0;
  std::vector<bool> is_midway_;  // for each stream, whether a call of several rounds has it
  std::unique_ptr<detail::StateTable> table_;
  // These two are kept for their buffers.
  std::vector<Job> jobs_;
  detail::Round round_;
};

Streams::Streams(const Model& model, int64_t streams, const StreamOptions& options) {
  detail::check_range("streams", streams, 1, detail::kMaxSize);
  if (!model.info().streamable()) {
    fail(model.path(), "the module cannot be streamed, because ", model.info().why_not_streamable,
         "; run and eval give it whole sequences");
  }
  impl_ = detail::blaming(model.path(), [&] { return std::make_unique<Impl>(model, streams, options); });
}

Streams::Streams(Streams&&) noexcept = default;
Streams& Streams::operator=(Streams&&) noexcept = default;
Streams::~Streams() = default;

int64_t Streams::size() const { return impl_->size(); }

std::vector<StreamOutput> Streams::advance(std::span<const StreamInput> inputs) {
  std::vector<StreamOutput> outputs(inputs.size());
  impl_->guarded([&](Turn& turn) { impl_->advance(inputs, outputs, turn); });
  return outputs;
}

StreamOutput Streams::advance(const StreamInput& input) {
  StreamOutput output;
  impl_->guarded([&](Turn& turn) { impl_->advance({&input, 1}, {&output, 1}, turn); });
  return output;
}

void Streams::reset(int64_t stream) {
  impl_->guarded(stream, [&] { impl_->reset(stream); });
}

std::string Streams::save(int64_t stream) const {
  return impl_->guarded(stream, [&] { return impl_->save(stream); });
}

void Streams::restore(int64_t stream, std::string_view saved) {
  impl_->guarded(stream, [&] { impl_->restore(stream, saved); });
}

void Streams::warm_up() {
  impl_->guarded([&](Turn& /*turn*/) { impl_->warm_up(); });
}

}  // namespace elman
