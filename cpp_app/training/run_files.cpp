#include "training/run_files.h"

namespace elman::detail {

fs::path checkpoint_path(const TrainOptions& options) {
  return options.checkpoint.empty() ? fs::path(options.output.string() + ".ckpt") : options.checkpoint;
}

RunFiles::RunFiles(const TrainOptions& options) : checkpoint_(checkpoint_path(options)), metrics_(options.metrics) {
  const auto reserve = [&](const fs::path& output, const fs::path& other, const fs::path& another) {
    const DataFiles& data = options.data;
    const DataFiles& val = options.val;
    check_distinct(output, {data.data, data.targets, data.lengths, val.data, val.targets, val.lengths, other, another});
    reservations_.emplace_back(output);
    check_writable(output);  // only now, or the trial could get in the way of another run's save
  };
  reserve(options.output, checkpoint_, metrics_);
  reserve(checkpoint_, options.model, metrics_);
  if (!metrics_.empty()) {
    reserve(metrics_, options.model, {});
  }
}

fs::path RunFiles::set_earlier_run_aside() const {
  const bool has_metrics = !metrics_.empty() && fs::exists(metrics_);
  std::string suffix = ".old";
  const auto aside = [&](const fs::path& path) { return fs::canonical(path).concat(suffix); };
  for (int count = 2; fs::exists(aside(checkpoint_)) || (has_metrics && fs::exists(aside(metrics_))); ++count) {
    suffix = cat(".old.", count);
  }
  if (has_metrics) {
    fs::rename(fs::canonical(metrics_), aside(metrics_));
  }
  fs::path renamed = aside(checkpoint_);
  fs::rename(fs::canonical(checkpoint_), renamed);
  return renamed;
}

}  // namespace elman::detail
