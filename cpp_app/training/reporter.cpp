#include "training/reporter.h"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>

namespace elman::detail {
namespace {

using Json = nlohmann::ordered_json;  // it writes a non-finite number as null

std::string clock_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  return cat(whole / 3600, ':', std::setfill('0'), std::setw(2), whole / 60 % 60, ':', std::setw(2), whole % 60);
}

// The size of the file's first lines, up to one that is cut short or comes after the checkpoint.
uintmax_t size_up_to(const fs::path& metrics, int64_t step, int64_t validated_step) {
  std::ifstream file(metrics);
  uintmax_t size = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); size += line.size() + 1) {
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!record.contains("step") || record["step"] > (record.contains("val_loss") ? validated_step : step)) {
      break;
    }
  }
  return size;
}

}  // namespace

void Reporter::start(int64_t step, int64_t validated_step) {
  started_ = std::chrono::steady_clock::now();
  first_step_ = step;
  if (const fs::path& path = options_.metrics; !path.empty()) {
    if (fs::exists(path)) {
      fs::resize_file(path, size_up_to(path, step, validated_step));
    }
    metrics_.open(path, std::ios::app);
    flush();
  }
}

void Reporter::add_work(int64_t tokens, std::chrono::duration<double> time) {
  tokens_ += static_cast<double>(tokens);
  seconds_ += time.count();
}

double Reporter::tokens_per_second() const { return seconds_ > 0 ? tokens_ / seconds_ : 0; }

void Reporter::step_done(int64_t step, const StepResult& result, double learning_rate) {
  if (result.skipped) {
    log(LogLevel::kWarning, "step ", step, " skipped: its loss, gradient or carried state is not finite");
  } else if (!std::isnan(result.loss)) {
    recent_loss_ += result.loss;
    ++recent_steps_;
  }
  if (metrics_.is_open()) {
    metrics_ << Json{{"step", step},
                     {"loss", result.loss},
                     {"grad_norm", result.grad_norm},
                     {"lr", learning_rate},
                     {"skipped", result.skipped}}
             << '\n';
  }
}

void Reporter::progress(int64_t step) {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
  const int64_t steps = options_.recipe.steps;
  const double left = elapsed.count() * static_cast<double>(steps - step) / static_cast<double>(step - first_step_);
  const std::string loss =
      recent_steps_ > 0 ? cat(std::setprecision(5), recent_loss_ / static_cast<double>(recent_steps_)) : "none";
  log(LogLevel::kInfo, "step ", step, '/', steps, "  loss ", loss, "  ", std::llround(tokens_per_second()),
      " tokens/s  ", clock_text(left), " left");
  recent_loss_ = 0;
  recent_steps_ = 0;
}

void Reporter::validated(int64_t step, const Score& score, bool best) {
  const char* metric = score.rmse ? "rmse" : "accuracy";
  const double value = score.rmse.value_or(score.accuracy.value_or(0));
  log(LogLevel::kInfo, "step ", step, "  validation loss ", std::setprecision(5), score.loss, "  ", metric, ' ', value,
      score.baseline ? cat(std::setprecision(5), "  baseline ", *score.baseline) : "", best ? "  (best so far)" : "");
  if (metrics_.is_open()) {
    metrics_ << Json{{"step", step}, {"val_loss", score.loss}, {cat("val_", metric), value}} << '\n';
  }
  flush();
}

void Reporter::finished(const RunState& state) const {
  if (state.out_of_patience()) {
    log(LogLevel::kInfo, "ended at step ", state.step, ": ", state.recipe.patience,
        " validations in a row were no better than that of step ", state.best_step);
  }
  if (state.best_step == 0) {
    log(LogLevel::kWarning, options_.output.string(), " keeps its weights: no later step validated better");
  }
  const Score& best = state.best.value();
  if (best.baseline && (best.rmse ? *best.rmse >= *best.baseline : best.accuracy <= best.baseline)) {
    log(LogLevel::kWarning, "the model is no better than the naive baseline on the validation part");
  }
}

void Reporter::flush() {
  if (!options_.metrics.empty() && !metrics_.flush()) {
    fail(options_.metrics, "cannot be written: ", last_system_error());
  }
}

}  // namespace elman::detail
