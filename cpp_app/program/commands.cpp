#include "program/commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <sstream>

#include "files/errors.h"
#include "files/extension.h"
#include "program/log.h"
#include "program/output.h"
#include "program/process.h"

namespace elman::program {
namespace {

using detail::cat;
using detail::check_range;
using detail::fail;

Model load_model(const Flags& flags) {
  Model model(flags.model, flags.model_options);
  log(LogLevel::kDebug, cat("loaded ", flags.model.string(), " on ", model.info().device, " in ", model.info().dtype));
  return model;
}

// For the commands that read no data. The others leave the warnings to the library, which may have more.
Model load_model_and_warn(const Flags& flags) {
  Model model = load_model(flags);
  for (const std::string& warning : model.info().warnings) {
    log(LogLevel::kWarning, warning);
  }
  return model;
}

void add_score(Json& result, const std::string& prefix, const Score& score) {
  result[prefix + "loss"] = score.loss;
  if (score.accuracy) {
    result[prefix + "accuracy"] = *score.accuracy;
  }
  if (score.rmse) {
    result[prefix + "rmse"] = *score.rmse;
  }
  if (score.baseline) {
    result[prefix + (score.rmse ? "baseline_rmse" : "baseline_accuracy")] = *score.baseline;
  }
  for (const TargetScore& target : score.by_target) {
    result[prefix + "by_target"][target.name] = {{"rmse", target.rmse}, {"baseline_rmse", target.baseline}};
  }
  result[prefix + "targets"] = score.targets;
}

// How a table becomes the model's features, and what its outputs mean.
void print_rules(const Json& rules) {
  print("\nEach group of the table is one stream, and each of its rows, in order of time, one step.\n");
  print_result({{"group", rules.at("group")}, {"time", rules.at("time")}, {"missing", rules.at("missing")}}, false);
  for (const std::string kind : {"feature", "output"}) {
    Json lines;
    for (const Json& entry : rules.at(kind + 's')) {
      lines[cat(kind, ' ', lines.size(), "  ", entry.value("name", ""))] = entry.at("meaning");
    }
    print("\n");
    print_result(lines, false);
  }
}

// Bytes for a byte-level model; otherwise ids, with spaces or commas between them.
std::vector<int64_t> prompt_tokens(std::string prompt, const Model& model) {
  std::vector<int64_t> tokens;
  if (model.info().byte_level()) {
    std::transform(prompt.begin(), prompt.end(), std::back_inserter(tokens), [](unsigned char byte) { return byte; });
    return tokens;
  }
  std::replace(prompt.begin(), prompt.end(), ',', ' ');
  std::istringstream words(prompt);
  for (std::string word; words >> word;) {
    int64_t id = -1;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, id).ptr != end || id < 0 || id >= model.info().vocab_size) {
      fail(model.path(), "the model is not byte-level, so --prompt takes ids from 0 to ", model.info().vocab_size - 1,
           ", not '", word, "'");
    }
    tokens.push_back(id);
  }
  return tokens;
}

std::vector<float> logits_after(std::span<const int64_t> tokens, Streams& streams, const Model& model) {
  StreamOutput output = streams.advance({.tokens = tokens, .last_only = true});
  if (output.status != StreamStatus::kOk) {
    fail(model.path(), output.status == StreamStatus::kUnknownToken ? "the model drew a token that it cannot read"
                                                                    : "the model's outputs or state are not finite");
  }
  return std::move(output.values);
}

const char* step_of(const ModelInfo& info) {
  return info.compiled ? "compiled" : (info.why_not_native.empty() ? "native" : "scripted");
}

}  // namespace

TrainOptions Flags::train_options() const {
  TrainOptions options = train;
  options.model = model;
  options.model_options = model_options;
  options.data = data;
  options.val.data_type = data.data_type;
  options.output = output;
  return options;
}

int train_command(const Flags& flags) {
  TrainOptions options = flags.train_options();
  options.log = log;
  options.should_stop = should_stop;
  survive_closed_pipe();
  const TrainResult trained = train(options);
  if (trained.stopped) {
    log(LogLevel::kWarning, cat("stopped at step ", trained.step, " and saved; continue with --resume"));
    return 128 + stop_signal();
  }
  Json result = {{"output", flags.output.string()}, {"steps", trained.step}, {"best_step", trained.best_step}};
  add_score(result, "val_", trained.best.value());
  result["skipped"] = trained.skipped;
  result["tokens_per_second"] = std::llround(trained.tokens_per_second);
  print_result(result, flags.json);
  return 0;
}

int eval_command(const Flags& flags) {
  Flags unstreamed = flags;
  unstreamed.model_options.native_step = false;
  Json result;
  add_score(result, "", evaluate(load_model(unstreamed), flags.data, flags.chunking, log));
  print_result(result, flags.json);
  return 0;
}

int run_command(const Flags& flags) {
  if (detail::names_a_table(flags.output) || detail::has_extension(flags.output, {".txt", ".json", ".jsonl"})) {
    throw UsageError(cat("output receives a .npy array, so its name must not end in ",
                         flags.output.extension().string(), "; `elman predict` writes tables"));
  }
  if (std::filesystem::is_directory(flags.data.data)) {
    fail(flags.data.data, "is a directory; `elman eval` scores a prepared folder, and `elman predict` takes a table");
  }
  survive_closed_pipe();
  std::vector<int64_t> shape;
  try {
    shape = run(load_model(flags), flags.data, flags.output, flags.chunking, log, should_stop);
  } catch (const Error& error) {
    if (stop_signal() == 0) {
      throw;
    }
    log(LogLevel::kWarning, error.what());
    return 128 + stop_signal();
  }
  print_result({{"output", flags.output.string()}, {"shape", shape}}, flags.json);
  return 0;
}

int info_command(const Flags& flags) {
  const Model model = load_model_and_warn(flags);
  const ModelInfo& info = model.info();
  const bool tokens = info.input == InputKind::kTokens;
  constexpr std::array kTasks = {"language", "regression", "classification", "unspecified"};
  Json result = {{"format", info.compiled ? "AOTInductor" : "TorchScript"},
                 {"input", tokens ? "tokens" : "features"},
                 {"task", kTasks.at(static_cast<size_t>(info.task))},
                 {tokens ? "vocab_size" : "features", tokens ? info.vocab_size : info.features},
                 {"outputs", info.outputs},
                 {"state_size", info.state_size},
                 {"streamable", info.streamable()},
                 {"device", info.device},
                 {"dtype", info.dtype},
                 {"fingerprint", info.fingerprint},
                 {"step", step_of(info)}};
  if (!info.compiled && !info.why_not_native.empty()) {
    result["why_not_native"] = info.why_not_native;
  }
  if (!info.compiled) {
    result["parameters"] = info.parameters;
  }
  if (!info.metadata.empty()) {
    result.update(Json::parse(info.metadata));
  }
  if (flags.json || !result.contains("table")) {
    print_result(result, flags.json);
    return 0;
  }
  const Json rules = result["table"];
  result.erase("table");
  print_result(result, false);
  print_rules(rules);
  return 0;
}

int generate_command(const Flags& flags) {
  check_range("tokens", flags.tokens, 0, detail::kMaxCount);
  SamplerOptions sampling = flags.sampler;
  sampling.seed = flags.seed ? *flags.seed : std::random_device()();
  Sampler sample(sampling);
  const Model model = load_model_and_warn(flags);
  const ModelInfo& info = model.info();
  if (info.input != InputKind::kTokens) {
    fail(flags.model, "the model takes features, and only a model of tokens generates; use `elman run`");
  }

  std::vector<int64_t> input = prompt_tokens(flags.prompt.value_or(""), model);
  bool first = true;
  const auto spell = [&](int64_t token) {
    return info.byte_level() ? std::string(1, static_cast<char>(token))
                             : cat(std::exchange(first, false) ? "" : " ", token);
  };
  std::string text;
  for (const int64_t token : input) {
    text += spell(token);
  }
  if (input.empty()) {
    if (!info.byte_level()) {
      throw UsageError("prompt must hold at least one id, since the model is not byte-level");
    }
    input = {'\n'};  // the model needs a first input, and text begins after a line's end
  }

  Streams streams(model, 1, {.cuda_graphs = !flags.no_cuda_graphs});
  std::vector<int64_t> sampled;
  for (int64_t count = 0; count < flags.tokens; ++count) {
    input = {sample(logits_after(input, streams, model))};
    text += spell(input[0]);
    if (flags.json) {
      sampled.push_back(input[0]);
    } else {
      print(std::exchange(text, ""));
    }
  }
  if (flags.json) {
    print_result({{"text", text}, {"tokens", sampled}, {"seed", sampling.seed}}, true);
  } else {
    print(!info.byte_level() || isatty(STDOUT_FILENO) != 0 ? text + '\n' : text);  // a file gets the bytes alone
  }
  return 0;
}

int bench_command(const Flags& flags) {
  constexpr int64_t kMostStepsInACall = int64_t{1} << 26;
  check_range("steps", flags.steps, 1, detail::kMaxSize);
  check_range("streams", flags.streams, 1, kMostStepsInACall);
  check_range("chunk", flags.chunk, 1, kMostStepsInACall / flags.streams);
  const Model model = load_model_and_warn(flags);
  const ModelInfo& info = model.info();
  Streams streams(model, flags.streams, {.cuda_graphs = !flags.no_cuda_graphs});

  // Each call takes its inputs from a new place in a pool of random ones. Features are positive, as a dt must be.
  constexpr int64_t kPlaces = 1024;
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): every run times the same work
  std::vector<int64_t> tokens(info.vocab_size > 0 ? kPlaces + flags.chunk : 0);
  std::vector<float> features((kPlaces + flags.chunk) * info.features);
  std::generate(tokens.begin(), tokens.end(), [&] { return random() % info.vocab_size; });
  std::generate(features.begin(), features.end(),
                [&] { return std::uniform_real_distribution<float>(0.1, 1)(random); });

  std::vector<StreamInput> inputs(flags.streams);
  const auto timed_call = [&] {
    for (int64_t stream = 0; stream < flags.streams; ++stream) {
      const size_t place = random() % kPlaces;
      inputs[stream] = {stream, tokens.empty() ? std::span(tokens) : std::span(tokens).subspan(place, flags.chunk),
                        std::span(features).subspan(place * info.features, flags.chunk * info.features)};
    }
    const auto started = std::chrono::steady_clock::now();
    const std::vector<StreamOutput> outputs = streams.advance(inputs);
    const std::chrono::duration<float, std::micro> time = std::chrono::steady_clock::now() - started;
    if (std::any_of(outputs.begin(), outputs.end(), [](const auto& it) { return it.status != StreamStatus::kOk; })) {
      fail(flags.model, "the model's outputs or state are not finite on random inputs");
    }
    return time.count();
  };

  constexpr int64_t kWarmUpCalls = 20;
  for (int64_t call = 0; call < std::min(kWarmUpCalls, flags.steps); ++call) {
    timed_call();
  }
  std::vector<float> micros(flags.steps);
  std::generate(micros.begin(), micros.end(), timed_call);
  std::sort(micros.begin(), micros.end());

  const auto percentile = [&](size_t percent) {
    return std::round(10.0 * micros[(micros.size() * percent + 99) / 100 - 1]) / 10;
  };
  const double mean = std::accumulate(micros.begin(), micros.end(), 0.0) / static_cast<double>(micros.size());
  print_result({{"device", info.device},
                {"dtype", info.dtype},
                {"step", step_of(info)},
                {"streams", flags.streams},
                {"chunk", flags.chunk},
                {"steps", flags.steps},
                {"tokens_per_second", std::llround(static_cast<double>(flags.streams * flags.chunk) * 1e6 / mean)},
                {"p50_us", percentile(50)},
                {"p99_us", percentile(99)}},
               flags.json);
  return 0;
}

}  // namespace elman::program
