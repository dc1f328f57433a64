// A folder that `elman prepare` made of a table. python/elman/_tables/prepare.py writes it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "elman/offline.h"
#include "files/errors.h"

namespace elman::detail {

inline bool is_prepared(const DataFiles& files) { return fs::is_directory(files.data); }

// The early rows of each series, or its latest ones.
enum class Split { kTraining, kValidation };

class PreparedFolder {
 public:
  explicit PreparedFolder(const DataFiles& files);

  // Features [rows, F] and targets [rows, O] hold the series end to end, and lengths [N] divides them.
  [[nodiscard]] DataFiles files(Split split) const;
  // What the naive baseline predicts for each validation target.
  [[nodiscard]] fs::path naive_file() const { return path_ / "val_naive.npy"; }

  // The columns and the rules that made the arrays. A model's description keeps them under the key "table".
  [[nodiscard]] const nlohmann::ordered_json& rules() const { return rules_; }
  // `list` is "features" or "outputs".
  [[nodiscard]] std::vector<std::string> names(const char* list) const;

  // Throws unless the model takes these features, in this order, and predicts these targets.
  void check_fits(const ModelInfo& model) const;

 private:
  fs::path path_;
  nlohmann::ordered_json rules_;
};

}  // namespace elman::detail
