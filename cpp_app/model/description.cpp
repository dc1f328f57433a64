#include "model/description.h"

#include <nlohmann/json.hpp>

namespace elman::detail {

void read_description(const std::string& json, const fs::path& source, ModelInfo& info) {
  constexpr int kFormatVersion = 1;
  try {
    const auto description = nlohmann::json::parse(json);
    if (const int version = description.at("format_version"); version > kFormatVersion) {
      fail(source, "the model has format version ", version, ", and this Elman reads up to ", kFormatVersion,
           "; upgrade Elman");
    }
    const auto size = [&](const char* key) {
      const int64_t value = description.at(key);
      if (value < 1 || value > kMaxSize) {
        fail(source, kDescriptionName, " is damaged: ", key, " is ", value);
      }
      return value;
    };
    const nlohmann::json& input = description.at("input");
    const nlohmann::json& task = description.at("task");
    if (input == "tokens" && task == "language") {
      info.input = InputKind::kTokens;
      info.task = Task::kLanguage;
      info.vocab_size = size("vocab_size");
    } else if (input == "features" && (task == "regression" || task == "classification")) {
      info.input = InputKind::kFeatures;
      info.task = task == "regression" ? Task::kRegression : Task::kClassification;
      info.features = size("features");
      info.timed = description.value(nlohmann::json::json_pointer("/arguments/timed"), false);
    } else if (input == "features" && task == "unspecified") {
      info.input = InputKind::kFeatures;
      info.task = Task::kUnspecified;
      info.features = size("features");
    } else {
      fail(source, kDescriptionName, " names the unknown pair of input ", input.dump(), " and task ", task.dump());
    }
    info.outputs = size("outputs");
    info.state_size = size("state_size");
    info.why_not_trainable = description.value("why_not_trainable", "");
    if (info.compiled) {
      info.device = description.at("device");
      info.dtype = description.at("dtype");
    }
  } catch (const nlohmann::json::exception& error) {
    fail(source, kDescriptionName, " is damaged: ", cause_of(error));
  }
  info.metadata = json;
}

std::string stock_architecture(const ModelInfo& info) {
  if (info.metadata.empty()) {
    return "";
  }
  const auto description = nlohmann::json::parse(info.metadata);
  const std::string kind = description.value("class", "");
  const bool stock = (kind == "LanguageModel" || kind == "SequenceModel") && !description.contains("changed");
  return stock && description.contains("arguments") ? description["arguments"].dump() : "";
}

Conversion conversion_of(const ModelInfo& info) {
  if (info.metadata.empty()) {
    return Conversion::kNone;
  }
  const auto description = nlohmann::json::parse(info.metadata);
  if (!description.contains("streaming")) {
    return Conversion::kNone;
  }
  return description["streaming"].value("stepwise", false) ? Conversion::kStepwise : Conversion::kSequences;
}

void check_options(const ModelOptions& options) {
  const std::string& dtype = options.dtype;
  if (dtype != "auto" && dtype != "float32" && dtype != "bfloat16" && dtype != "float16") {
    throw UsageError(cat("dtype must be auto, float32, bfloat16 or float16, got ", dtype));
  }
  check_range("features", options.features, 0, kMostFeatures);
}

void log_warnings(const ModelInfo& info, const Log& log) {
  for (const std::string& warning : info.warnings) {
    if (log) {
      log(LogLevel::kWarning, warning);
    }
  }
}

}  // namespace elman::detail
