// What a run tells of itself: log lines, and the metrics file.
#pragma once

#include <chrono>
#include <fstream>
#include <string>

#include "elman/training.h"
#include "files/errors.h"
#include "training/checkpoint.h"
#include "training/learner.h"

namespace elman::detail {

class Reporter {
 public:
  explicit Reporter(const TrainOptions& options) : options_(options) {}

  template <class... Parts>
  void log(LogLevel level, const Parts&... parts) const {
    if (options_.log) {
      options_.log(level, cat(parts...));
    }
  }

  // Opens the metrics file and keeps only the lines that a checkpoint at these steps had seen, so none repeats.
  void start(int64_t step, int64_t validated_step);

  // Counts work towards the speed. Validating and saving are left out.
  void add_work(int64_t tokens, std::chrono::duration<double> time);
  [[nodiscard]] double tokens_per_second() const;

  void step_done(int64_t step, const StepResult& result, double learning_rate);
  void progress(int64_t step);
  void validated(int64_t step, const Score& score, bool best);
  void finished(const RunState& state) const;
  void flush();

 private:
  const TrainOptions& options_;
  std::ofstream metrics_;
  std::chrono::steady_clock::time_point started_;
  int64_t first_step_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
  double recent_loss_ = 0;  // summed since the last progress line
  int64_t recent_steps_ = 0;
};

}  // namespace elman::detail
