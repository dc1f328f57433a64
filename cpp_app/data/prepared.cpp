#include "data/prepared.h"

#include <algorithm>
#include <cctype>

#include "files/file.h"

namespace elman::detail {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kDescription = "elman_table.json";
constexpr int kFormatVersion = 1;

std::vector<std::string> names_in(const Json& rules, const char* list) {
  std::vector<std::string> names;
  for (const Json& entry : rules.at(list)) {
    names.push_back(entry.at("name"));
  }
  return names;
}

bool same_name(const std::string& first, const std::string& second) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(first, second, {}, lower, lower);
}

// How the folder's rules differ from the model's, in what gives its inputs and outputs their meaning. Empty if not.
std::string first_difference(const Json& folder, const Json& model) {
  if (folder.at("horizon") != model.at("horizon")) {
    return cat("its horizon is ", folder["horizon"], ", and the model's ", model["horizon"]);
  }
  for (const char* list : {"outputs", "features"}) {
    const std::vector<std::string> own = names_in(folder, list);
    const std::vector<std::string> wanted = names_in(model, list);
    if (const auto [has, wants] = std::ranges::mismatch(own, wanted, same_name);
        has != own.end() || wants != wanted.end()) {
      return cat("its ", list, " have ", has == own.end() ? "no more" : cat('\'', *has, '\''),
                 " where the model's have ", wants == wanted.end() ? "no more" : cat('\'', *wants, '\''));
    }
  }
  return "";
}

}  // namespace

PreparedFolder::PreparedFolder(const DataFiles& files) : path_(files.data) {
  const fs::path description = path_ / kDescription;
  if (!fs::exists(description)) {
    fail(path_, "is a directory, and not one that `elman prepare` wrote: it has no ", kDescription);
  }
  if (!files.targets.empty() || !files.lengths.empty() || files.data_type != "auto") {
    fail(path_, "a prepared folder holds its own targets and lengths; give neither those nor a data type");
  }
  try {
    rules_ = Json::parse(MappedFile(description).bytes());
    if (const int version = rules_.at("format_version"); version > kFormatVersion) {
      fail(path_, "the folder has format version ", version, ", and this Elman reads up to ", kFormatVersion,
           "; upgrade Elman");
    }
    static_cast<void>(first_difference(rules_, rules_));  // reads the keys that are needed later
  } catch (const Json::exception& error) {
    fail(description, "the file is damaged (", cause_of(error), "); run `elman prepare` again");
  }
}

DataFiles PreparedFolder::files(Split split) const {
  const std::string part = split == Split::kTraining ? "train" : "val";
  return {path_ / (part + "_features.npy"), path_ / (part + "_targets.npy"), path_ / (part + "_lengths.npy")};
}

std::vector<std::string> PreparedFolder::names(const char* list) const { return names_in(rules_, list); }

void PreparedFolder::check_fits(const ModelInfo& model) const {
  if (const Json description = Json::parse(model.metadata.empty() ? "{}" : model.metadata);
      description.contains("table")) {
    if (const std::string difference = first_difference(rules_, description["table"]); !difference.empty()) {
      fail(path_, "prepared by other rules than the model's: ", difference,
           ". Prepare the table with --rules MODEL, or make a model for it with `elman new --data`");
    }
  }
  const int64_t features = std::ssize(rules_["features"]);
  const int64_t outputs = std::ssize(rules_["outputs"]);
  const std::string task = rules_.value("task", "");
  const Task wanted = task == "regression" ? Task::kRegression : Task::kClassification;
  if (model.features != features || model.outputs != outputs ||
      (model.task != wanted && model.task != Task::kUnspecified)) {
    fail(path_, "it needs a model for ", task, " with ", features, " features and ", outputs,
         " outputs; make one with `elman new --data`");
  }
  if (model.timed && !rules_.value("timed", false)) {
    fail(path_, "its steps are even, so it has no dt for a timed model; make one with `elman new --data`");
  }
}

}  // namespace elman::detail
