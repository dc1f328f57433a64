// The files that a training run writes: its output, its checkpoint and its metrics.
#pragma once

#include <list>

#include "elman/training.h"
#include "files/output_file.h"

namespace elman::detail {

fs::path checkpoint_path(const TrainOptions& options);

// Holds the files for one run, so that a second run on any of them is refused. Throws if one cannot be written, or
// would replace another file of the run.
class RunFiles {
 public:
  explicit RunFiles(const TrainOptions& options);

  // Renames an earlier run's checkpoint and metrics, replacing nothing. Returns the checkpoint's new name.
  [[nodiscard]] fs::path set_earlier_run_aside() const;

 private:
  fs::path checkpoint_;
  fs::path metrics_;
  std::list<Reservation> reservations_;
};

}  // namespace elman::detail
