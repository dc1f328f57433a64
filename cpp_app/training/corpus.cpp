#include "training/corpus.h"

namespace elman::detail {
namespace {

// Null if the last tenth of the training data is to serve.
std::unique_ptr<Dataset> open_validation(const TrainOptions& options, const ModelInfo& model) {
  if (options.val.data.empty() && !is_prepared(options.data)) {
    return nullptr;
  }
  return std::make_unique<Dataset>(options.val.data.empty() ? options.data : options.val, model, options.log);
}

}  // namespace

Corpus::Corpus(const TrainOptions& options, const ModelInfo& model)
    : recipe_(options.recipe),
      data_(options.data, model, options.log, Split::kTraining),
      val_data_(open_validation(options, model)),
      parts_(val_data_ ? std::pair(Part(data_), Part(*val_data_)) : Part(data_).split()),
      sample_(sampled(validation(), lanes(), recipe_.val_limit)) {
  check_sizes();
  const Dataset& val_data = validation().dataset();
  if (val_data.task() != data_.task()) {
    fail(options.val.targets, "one file of targets holds classes and the other real values");
  }
  if (!has_target(data_, in_order(training()))) {
    fail(data_.targets().path(), "every target of the part to train on is missing");
  }
  if (!has_target(val_data, sample_)) {
    fail(val_data.targets().path(), "every target of the part to validate on is missing",
         validation().steps() > recipe_.val_limit ? " from its sample; raise the validation limit" : "");
  }
  const bool cut_or_padded = seq_len() < training().longest() || data_.inputs().has_lengths();
  if (!model.streamable() && cut_or_padded && options.log) {
    options.log(LogLevel::kWarning,
                cat(options.model.string(), ": ", model.why_not_streamable, ", and training gives it padded pieces of ",
                    seq_len(), " steps; its losses will differ from those of eval, which gives it whole sequences"));
  }
}

void Corpus::check_sizes() const {
  if (training().one_sequence() && training().steps() < seq_len() && training().can_be_cut()) {
    fail(data_.path(), "too short: it has ", training().steps(), " steps to train on, and the sequence length is ",
         seq_len());
  }
  if (const int64_t steps = pass_steps(); steps > kMaxSize / lanes()) {
    throw UsageError(
        cat("batch x accumulate x the steps of a pass must be at most ", kMaxSize, ", got ", lanes(), " x ", steps));
  }
}

// A target at the end of a sequence must be able to send its gradient to the start.
int64_t Corpus::seq_len() const { return data_.one_target_each() ? data_.inputs().array().steps() : recipe_.seq_len; }

int64_t Corpus::piece_size() const { return training_piece_size(training(), lanes(), seq_len(), recipe_.steps); }

Batcher Corpus::training_batches(int64_t piece_size) const {
  return {data_, shuffled(training(), piece_size, recipe_.seed), lanes(), seq_len()};
}

Batcher Corpus::validation_batches() const {
  return {validation().dataset(), sample_, useful_lanes(sample_, recipe_.batch), seq_len()};
}

std::string Corpus::fingerprint(Coverage coverage) const {
  return joint_fingerprint(coverage, data_.fingerprint(coverage), val_data_ ? val_data_->fingerprint(coverage) : "");
}

}  // namespace elman::detail
