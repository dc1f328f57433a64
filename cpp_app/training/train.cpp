// The training loop. Every step is a function of the checkpoint before it, so a resumed run equals an unbroken one.

#include <chrono>
#include <cmath>
#include <utility>

#include "elman/training.h"
#include "files/mix.h"
#include "model/description.h"
#include "training/checkpoint.h"
#include "training/corpus.h"
#include "training/learner.h"
#include "training/recipe.h"
#include "training/reporter.h"
#include "training/run_files.h"

namespace elman {
namespace detail {
namespace {

constexpr int64_t kSkipsToGiveUp = 10;

// The host may run this many steps ahead of the GPU before it reads their results.
constexpr int64_t kMostQueuedSteps = 16;

TrainOptions checked_options(TrainOptions options) {
  options.recipe = checked(options.recipe);
  check_range("checkpoint_every", options.checkpoint_every, 1, kMaxCount);
  check_range("log_every", options.log_every, 1, kMaxCount);
  if (options.output.empty()) {
    throw UsageError("output must name a file");
  }
  if (options.val.data.empty() && !(options.val.targets.empty() && options.val.lengths.empty())) {
    throw UsageError("val_data must be given with validation targets or lengths");
  }
  options.checkpoint = checkpoint_path(options);
  static_cast<void>(RunFiles(options));  // fails before the data is scanned, which may take minutes
  return options;
}

std::unique_ptr<Learner> load_learner(const TrainOptions& options) {
  auto learner = Learner::create(options.model, options.model_options, options.recipe, features_in(options.data));
  log_warnings(learner->info(), options.log);
  return learner;
}

// Whether the model adds its first features to its outputs, as a SequenceModel with `residual` does.
bool is_residual(const ModelInfo& info) {
  using nlohmann::json;
  return !info.metadata.empty() && json::parse(info.metadata).value(json::json_pointer("/arguments/residual"), false);
}

class Run {
 public:
  explicit Run(const TrainOptions& options)
      : options_(options),
        recipe_(options.recipe),
        reporter_(options),
        learner_(load_learner(options)),
        corpus_(options, learner_->info()),
        data_fingerprint_(corpus_.fingerprint(Coverage::kEveryByte)) {
    learner_->check_memory(corpus_.pass_steps());
    const bool resumes = options.resume && fs::exists(options.checkpoint);
    if (!resumes) {
      fit_statistics();
    }
    if (const auto& folder = corpus_.training().dataset().folder(); folder && !learner_->set_table(folder->rules())) {
      reporter_.log(LogLevel::kWarning, options.model.string(), " has no description to keep the table's rules in, so ",
                    "`elman predict` will not take it; write it with elman.export(..., example=...)");
    }
    // No file is touched before the first poll, so until then a caller may let a signal end the process.
    static_cast<void>(stopping());
    files_.emplace(options);
    if (resumes) {
      resume();
    } else {
      begin();
    }
    const ModelInfo& info = learner_->info();
    reporter_.log(LogLevel::kInfo, "training ", info.parameters, " parameters on ", info.device, " in ", info.dtype,
                  "; the data has ", corpus_.training().steps(), " steps to train on and ",
                  corpus_.validation().steps(), " to validate on");
    reporter_.start(state_.step, state_.validated_step);
  }

  TrainResult finish() {
    try {
      train();
    } catch (...) {
      save_what_is_sound();
      throw;
    }
    if (state_.finished() && !state_.best) {
      fail(corpus_.validation().dataset().path(), "the validation loss was never finite",
           state_.skipped == 0 ? ", although the training loss always was; look for extreme values in this part"
                               : "; training may have diverged, so lower the learning rate");
    }
    save_checkpoint();
    if (state_.finished()) {
      reporter_.finished(state_);
    }
    return {state_.step,      state_.skipped, !state_.finished(),
            state_.best_step, state_.best,    reporter_.tokens_per_second()};
  }

 private:
  [[nodiscard]] int64_t lanes() const { return recipe_.batch * recipe_.accumulate; }
  [[nodiscard]] bool stopping() const { return options_.should_stop && options_.should_stop(); }
  [[nodiscard]] bool due(int64_t every) const { return state_.step % every == 0 || state_.step == recipe_.steps; }

  void train() {
    // In place, the only copy of the model is at stake, so it is the one to beat.
    const bool starts_in_place = state_.step == 0 && !state_.best && same_file(options_.model, options_.output);
    if ((starts_in_place || best_is_stale_) && !score_best()) {
      return;
    }
    validate_if_due();  // a run may have been stopped during a validation
    while (state_.step < recipe_.steps && !state_.out_of_patience() && !stopping()) {
      take_steps();
      validate_if_due();
      // While steps are being skipped the weights may have diverged, and the last checkpoint is the better one.
      if (due(options_.checkpoint_every) && state_.skipped_in_a_row == 0) {
        save_checkpoint();
      }
    }
  }

  // A failure outside the steps themselves, such as a metrics file that cannot be written, need not cost the steps.
  void save_what_is_sound() {
    if (between_steps_ && state_.step > 0 && state_.skipped_in_a_row == 0) {
      try {
        save_checkpoint();
      } catch (const std::exception& error) {
        reporter_.log(LogLevel::kWarning, "the last steps were not saved: ", cause_of(error));
      }
    }
  }

  // A model that has statistics keeps them: its weights mean nothing under others.
  void fit_statistics() {
    if (learner_->lacks_statistics()) {
      learner_->set_statistics("input", corpus_.training().input_moments());
      if (corpus_.training().dataset().task() == Task::kRegression) {
        learner_->set_statistics("target", corpus_.training().target_moments(is_residual(learner_->info())));
      }
      reporter_.log(LogLevel::kInfo, "fitted the model's means and deviations to the training part");
    }
  }

  void begin() {
    if (fs::exists(options_.checkpoint)) {
      // Forgetting to resume must not cost the work done so far.
      reporter_.log(LogLevel::kWarning, "starting afresh; the earlier run's checkpoint is now ",
                    files_->set_earlier_run_aside().string());
    } else if (options_.resume) {
      reporter_.log(LogLevel::kWarning, options_.checkpoint.string(), " does not exist yet; starting from step 0");
    }
    state_.model = learner_->info().fingerprint;
    state_.data = data_fingerprint_;
    state_.recipe = recipe_;
    state_.piece_size = corpus_.piece_size();
    batches_ = corpus_.training_batches(*state_.piece_size);
  }

  void resume() {
    const fs::path& path = options_.checkpoint;
    const Checkpoint checkpoint(path);
    state_ = checkpoint.state();
    const bool of_release_0_1 = !state_.piece_size;
    const ModelInfo& model = learner_->info();
    if (state_.model != model.fingerprint && state_.model != model.weights_fingerprint &&
        state_.model != learner_->trained_from()) {
      fail(path, "a checkpoint of another model than ", options_.model.string());
    }
    if (state_.data != (of_release_0_1 ? corpus_.fingerprint(Coverage::kSampled) : data_fingerprint_)) {
      fail(path, "a checkpoint of a run on other data than ", options_.data.data.string(),
           ", or with other targets, lengths or validation data");
    }
    // The position in the data means nothing under other values of these.
    const Recipe& saved = state_.recipe;
    if (saved.batch * saved.accumulate != lanes() || saved.seq_len != recipe_.seq_len || saved.seed != recipe_.seed) {
      fail(path, "its run has batch x accumulate = ", saved.batch * saved.accumulate, ", sequence length ",
           saved.seq_len, " and seed ", saved.seed, ", which cannot change");
    }
    if (state_.step > recipe_.steps) {
      fail(path, "its run is at step ", state_.step, ", past the ", recipe_.steps, " asked for");
    }
    if (std::ssize(state_.position.lanes) != lanes() || !learner_->import_tensors(checkpoint.archive())) {
      fail(path, "its tensors do not fit ", options_.model.string());
    }
    // A loss on another sample of the validation part cannot be compared with those to come.
    best_is_stale_ = state_.best && (of_release_0_1 || saved.val_limit != recipe_.val_limit) &&
                     corpus_.validation().steps() > std::min(saved.val_limit, recipe_.val_limit);
    if (of_release_0_1) {  // it cut nothing but a lone sequence, and the position counts the pieces of that order
      state_.piece_size = corpus_.training().one_sequence() ? corpus_.piece_size() : 0;
    }
    state_.data = data_fingerprint_;
    state_.recipe = recipe_;
    batches_ = corpus_.training_batches(*state_.piece_size);
    batches_->seek(state_.position);
    saved_ = {state_.step, state_.validated_step};
    if (state_.best) {
      save_best();  // the output may be missing, or may come from a step after the checkpoint
    }
    reporter_.log(LogLevel::kInfo, "resumed from ", path.string(), " at step ", state_.step);
  }

  // Queues steps until something is due, and then reads their results.
  void take_steps() {
    const auto started = std::chrono::steady_clock::now();
    int64_t step = state_.step;
    int64_t tokens = 0;
    between_steps_ = false;
    do {
      const Batch& batch = *batches_->next();
      ++state_.step;
      learner_->step(batches_->task(), batch, learning_rate(recipe_, state_.step), mix(recipe_.seed, state_.step));
      tokens += batch.input_count;
    } while (!due(kMostQueuedSteps) && !due(options_.log_every) && !due(recipe_.val_every) &&
             !due(options_.checkpoint_every) && !stopping());
    const std::vector<StepResult> results = learner_->collect();
    reporter_.add_work(tokens, std::chrono::steady_clock::now() - started);

    for (const StepResult& result : results) {
      ++step;
      reporter_.step_done(step, result, learning_rate(recipe_, step));
      state_.skipped += result.skipped ? 1 : 0;
      if (result.skipped || !std::isnan(result.loss)) {  // a batch without targets shows nothing either way
        state_.skipped_in_a_row = result.skipped ? state_.skipped_in_a_row + 1 : 0;
      }
      if (state_.skipped_in_a_row >= std::min(kSkipsToGiveUp, recipe_.steps)) {
        fail(options_.model, "training diverged: steps ", step - state_.skipped_in_a_row + 1, " to ", step,
             " all met values that are not finite; ",
             state_.skipped == step ? "no weight had changed yet, so the cause is in the model or in the data"
                                    : "lower the learning rate");
      }
    }
    between_steps_ = true;
    reporter_.flush();
    if (due(options_.log_every)) {
      reporter_.progress(state_.step);
    }
  }

  void validate_if_due() {
    if (!due(recipe_.val_every) || state_.validated_step == state_.step) {
      return;
    }
    Batcher batches = corpus_.validation_batches();
    const std::optional<Score> score = learner_->validate(Learner::Weights::kLatest, batches, options_.should_stop);
    if (!score) {
      return;
    }
    state_.validated_step = state_.step;
    const bool best = std::isfinite(score->loss) && (!state_.best || score->loss < state_.best->loss);
    if (best) {
      learner_->keep_as_best();
      state_.best = score;
      state_.best_step = state_.step;
      save_best();
    }
    reporter_.validated(state_.step, *score, best);
  }

  // Scores the weights that the output holds. False if the run was stopped first.
  bool score_best() {
    between_steps_ = false;
    Batcher batches = corpus_.validation_batches();
    const std::optional<Score> score = learner_->validate(Learner::Weights::kBest, batches, options_.should_stop);
    between_steps_ = true;
    if (score) {
      state_.best = std::isfinite(score->loss) ? score : std::nullopt;
      reporter_.log(LogLevel::kInfo, "the validation loss to beat is ", score->loss);
    }
    return score.has_value();
  }

  void save_best() {
    const std::string model = learner_->best_model(state_.model);
    AtomicFile file(options_.output);
    file.append(model);
    file.commit();
  }

  void save_checkpoint() {
    if (saved_ == std::pair(state_.step, state_.validated_step)) {
      return;
    }
    state_.position = batches_->position();
    learner_->export_tensors([&](std::vector<ArchivedTensor> tensors) {
      write_checkpoint(options_.checkpoint, state_, std::move(tensors));
    });
    saved_ = {state_.step, state_.validated_step};
    reporter_.log(LogLevel::kDebug, "saved ", options_.checkpoint.string(), " at step ", state_.step);
  }

  const TrainOptions& options_;
  const Recipe& recipe_;
  Reporter reporter_;
  std::unique_ptr<Learner> learner_;
  Corpus corpus_;
  std::string data_fingerprint_;
  std::optional<RunFiles> files_;
  std::optional<Batcher> batches_;
  RunState state_;
  bool between_steps_ = true;  // the learner's tensors go with state_, so that a checkpoint can be made of them
  bool best_is_stale_ = false;
  std::pair<int64_t, int64_t> saved_ = {-1, -1};  // the step and the validated step in the checkpoint
};

}  // namespace
}  // namespace detail

TrainResult train(const TrainOptions& options) {
  return detail::blaming(options.model, [&] { return detail::Run(detail::checked_options(options)).finish(); });
}

Recipe fitted_recipe(const TrainOptions& options) {
  return detail::blaming(options.data.data, [&] {
    using namespace detail;
    return is_prepared(options.data)
               ? fitted_to(series_lengths(PreparedFolder(options.data), Split::kTraining), options.recipe)
               : options.recipe;
  });
}

Recipe resumed_recipe(const TrainOptions& options) {
  const std::filesystem::path path = detail::checkpoint_path(options);
  return detail::blaming(
      path, [&] { return std::filesystem::exists(path) ? detail::Checkpoint(path).state().recipe : options.recipe; });
}

}  // namespace elman
