// The elman program: its flags, its help, and its exit codes.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <iostream>

#include "files/errors.h"
#include "program/commands.h"
#include "program/flag_values.h"
#include "program/log.h"
#include "program/process.h"

namespace elman::program {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void add_common_flags(CLI::App& app, Flags& flags) {
  const auto add = [&](const char* name, auto& value, const char* help) {
    return app.add_option(name, value, help)->group("Common options");
  };
  app.add_option("model", flags.model, "A .pt or .pt2 file. It is code: take it only from a source you trust")
      ->required();
  add("--device", flags.model_options.device, "auto (the GPU if there is one), cpu, cuda or cuda:N");
  add("--dtype", flags.model_options.dtype,
      "float32, bfloat16, float16, or auto: float32, but bfloat16 to train on a GPU");
  add("--threads", flags.threads, "CPU threads; by default one for each core");
  add("--load-library", flags.libraries, "A shared library with further ops; may be repeated")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->default_str("");
  add("--features", flags.model_options.features, "Input width of your own module, if its weights do not show it")
      ->default_str("");
  add("--log-level", flags.log_level, "What goes to standard error")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
  app.add_flag("--json", flags.json, "Print the result as one line of JSON")->group("Common options");
}

void add_input_flags(CLI::App& app, const char* name, DataFiles& files) {
  app.add_option(name, files.data, "Text, token ids, or .npy features [T, F] or [N, T, F]")->required();
  app.add_option("--lengths", files.lengths, "The length of each sequence, as .npy integers [N]");
  app.add_option("--data-type", files.data_type, "auto (.npy or text), text, or raw little-endian ids: u16, u32");
}

void add_data_flags(CLI::App& app, DataFiles& files) {
  add_input_flags(app, "--data", files);
  app.get_option("--data")->description(
      "Text, token ids, .npy features [T, F] or [N, T, F], or a folder from `elman prepare`, which sets the defaults");
  app.add_option("--targets", files.targets, "Values or classes for the features, for each step or sequence, as .npy");
}

void add_chunking_flags(CLI::App& app, Chunking& chunking) {
  app.add_option("--batch", chunking.batch, "Sequences at a time");
  app.add_option("--seq-len", chunking.seq_len, "Steps at a time; the state is carried");
}

void add_native_flag(CLI::App& app, Flags& flags) {
  app.add_flag_callback(
      "--no-native-step", [&flags] { flags.model_options.native_step = false; },
      "On the CPU, keep to the model's own code");
}

void add_step_flags(CLI::App& app, Flags& flags) {
  app.add_flag("--no-cuda-graphs", flags.no_cuda_graphs, "For a module whose step cannot be captured");
  add_native_flag(app, flags);
}

void add_train_flags(CLI::App& app, Flags& flags) {
  TrainOptions& train = flags.train;
  Recipe& recipe = train.recipe;
  add_data_flags(app, flags.data);
  app.add_option("-o,--output", flags.output, "Receives the best validated model")->required();
  app.add_option("--steps", recipe.steps, "Optimiser steps");
  app.add_option("--batch", recipe.batch, "Sequences in one pass");
  app.add_option("--seq-len", recipe.seq_len, "Steps in one pass; the state is carried to the next");
  app.add_option("--accumulate", recipe.accumulate, "Passes in one optimiser step");
  app.add_option("--lr", recipe.lr, "Peak learning rate; a cosine takes it down to a tenth");
  app.add_option("--warmup", recipe.warmup, "Steps of linear rise; by default a twentieth of --steps");
  app.add_option("--weight-decay", recipe.weight_decay, "AdamW's decay, on matrices only");
  app.add_option("--clip", recipe.clip, "Largest gradient norm; 0 for no limit");
  app.add_option("--seed", recipe.seed, "For the order of the data, and dropout");
  app.add_option("--val-data", train.val.data, "Validation data; by default the last tenth of --data");
  app.add_option("--val-targets", train.val.targets, "The targets of --val-data");
  app.add_option("--val-lengths", train.val.lengths, "The lengths of --val-data");
  app.add_option("--val-every", recipe.val_every, "Steps between validations");
  app.add_option("--val-limit", recipe.val_limit, "Larger validation data is sampled down to about this many steps");
  app.add_option("--patience", recipe.patience, "End after this many validations with no better loss; 0 for never");
  app.add_option("--checkpoint", train.checkpoint, "The checkpoint file; by default the output with .ckpt added");
  app.add_option("--checkpoint-every", train.checkpoint_every, "Steps between checkpoints");
  app.add_flag("--resume", train.resume, "Continue from the checkpoint, with its settings unless flags say otherwise");
  app.add_option("--metrics", train.metrics, "A JSON Lines file with a line for each step and each validation");
  app.add_option("--log-every", train.log_every, "Steps between progress lines");
}

void add_eval_flags(CLI::App& app, Flags& flags) {
  add_data_flags(app, flags.data);
  add_chunking_flags(app, flags.chunking);
}

void add_generate_flags(CLI::App& app, Flags& flags) {
  app.add_option("--prompt", flags.prompt, "Text to continue; ids such as \"5 17\" if the model is not byte-level");
  app.add_option("--tokens", flags.tokens, "How many to generate");
  app.add_option("--temperature", flags.sampler.temperature, "0 takes the likeliest token");
  app.add_option("--top-k", flags.sampler.top_k, "Draw from the k likeliest tokens; 0 for all");
  app.add_option("--top-p", flags.sampler.top_p, "Draw from the likeliest tokens that hold this probability");
  app.add_option("--seed", flags.seed, "Makes the sample repeatable");
  add_step_flags(app, flags);
}

void add_run_flags(CLI::App& app, Flags& flags) {
  add_input_flags(app, "--input", flags.data);
  app.add_option("-o,--output", flags.output, "Receives the outputs of every step, as a float32 .npy")->required();
  add_chunking_flags(app, flags.chunking);
  add_native_flag(app, flags);
}

void add_bench_flags(CLI::App& app, Flags& flags) {
  app.add_option("--streams", flags.streams, "Streams that advance together");
  app.add_option("--steps", flags.steps, "Calls to time");
  app.add_option("--chunk", flags.chunk, "Steps that each stream takes in a call");
  add_step_flags(app, flags);
}

void check_values_strictly(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    if (!type.empty() && option->get_name() != "--prompt") {  // a switch has no type
      option->transform(CLI::Validator(type == "INT" ? as_integer : type == "FLOAT" ? as_real : as_text, ""));
    }
    if (const std::string name = option->get_name();
        name == "--output" || name == "--checkpoint" || name == "--metrics") {
      option->check(CLI::Validator(as_output_file, ""));
    }
  }
}

struct Command {
  const char* name;
  const char* summary;
  void (*add_flags)(CLI::App&, Flags&);
  int (*run)(const Flags&);
  const char* to_save_memory;
  const char* examples;
};

constexpr std::array kCommands = {
    Command{"train", "Train or fine-tune a model", add_train_flags, train_command,
            "lower --batch (and raise --accumulate to make up for it) or --seq-len",
            "  elman train model.pt --data corpus.txt --steps 2000 -o trained.pt\n"
            "  elman train model.pt --data corpus.txt -o trained.pt --resume\n"
            "  elman train sensor.pt --data x.npy --targets y.npy -o trained.pt\n"
            "  elman train model.pt --data prepared/ -o trained.pt\n"},
    Command{"eval", "Score a model on a file", add_eval_flags, eval_command, "lower --batch or --seq-len",
            "  elman eval trained.pt --data test.txt --json\n"},
    Command{"generate", "Sample from a language model", add_generate_flags, generate_command,
            "shorten --prompt, or use a 16-bit --dtype",
            "  elman generate trained.pt --prompt \"ROMEO:\" --tokens 200 --seed 1\n"},
    Command{"run", "Write a model's outputs for a file", add_run_flags, run_command, "lower --batch or --seq-len",
            "  elman run trained.pt --input x.npy --output y.npy\n"},
    Command{"bench", "Measure throughput and step latency", add_bench_flags, bench_command,
            "lower --streams or --chunk", "  elman bench trained.pt --streams 100 --dtype bfloat16\n"},
    Command{"info", "Describe a model", [](CLI::App&, Flags&) {}, info_command, "try --device cpu",
            "  elman info trained.pt\n"},
};

// The `elman` command that pip installs sends these to Python (python/elman/_launcher.py), and the rest here.
constexpr std::array<std::pair<const char*, const char*>, 5> kInPython = {{
    {"new", "Write an untrained model"},
    {"import", "Convert a checkpoint of the ekg/elman research code"},
    {"prepare", "Turn a table into data to train on"},
    {"predict", "Write a model's predictions for a table"},
    {"triton", "Write a model into a repository of Triton Inference Server"},
}};

int report(int exit_code, std::string message) {
  std::replace(message.begin(), message.end(), '\n', ' ');
  std::cerr << "elman: " << message << '\n';
  return exit_code;
}

// The library names the option "seq_len" where the flag is "--seq-len".
std::string with_flag_name(std::string message) {
  std::replace(message.begin(), std::find(message.begin(), message.end(), ' '), '_', '-');
  return "--" + message;
}

void prepare_process(const Flags& flags) {
  start_log(flags.log_level);
  survive_file_size_limit();
  if (resolve_device(flags.model_options.device) == "cpu") {  // the CUDA driver reserves far more than it uses
    limit_memory_to_what_exists();
  }
  if (flags.threads) {
    set_threads(*flags.threads);
  }
  for (const std::filesystem::path& library : flags.libraries) {
    load_library(library);
  }
}

int run_program(int argc, char** argv) {
  for (const auto& [name, summary] : kInPython) {
    if (argc > 1 && std::string_view(argv[1]) == name) {
      return report(kWrongUsage,
                    detail::cat(name, " needs Python, and this is the bare C++ program; run `python -m elman ", name,
                                "`, or use the elman command that pip installs"));
    }
  }
  Flags flags;
  CLI::App app("Trains and runs recurrent models.", "elman");
  app.set_version_flag("--version", "elman " + build_description());
  app.option_defaults()->always_capture_default()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(0, 1);
  std::string examples = "Examples:\n";
  for (const Command& command : kCommands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    command.add_flags(subcommand, flags);
    add_common_flags(subcommand, flags);
    check_values_strictly(subcommand);
    subcommand.footer(std::string("Examples:\n") + command.examples);
    examples += command.examples;
  }
  for (const auto& [name, summary] : kInPython) {
    app.add_subcommand(name, summary)
        ->group("Subcommands in Python (of the installed elman command, or python -m elman)");
  }
  app.footer(examples + "\n`elman SUBCOMMAND --help` lists the flags. `python -m elman new` makes an untrained model.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return report(kWrongUsage, error.what() + std::string("; see --help"));
  }
  const auto* command =
      std::find_if(kCommands.begin(), kCommands.end(), [&](const Command& it) { return app.got_subcommand(it.name); });
  if (command == kCommands.end()) {
    std::cerr << app.help();
    return kWrongUsage;
  }

  try {
    if (command->run == train_command) {
      // A prepared folder's settings, or the checkpoint's, become the defaults, and the flags go over them once more.
      flags.train.recipe = fitted_recipe(flags.train_options());
      if (flags.train.resume) {
        flags.train.recipe = resumed_recipe(flags.train_options());
      }
      app.parse(argc, argv);
    }
    prepare_process(flags);
    return command->run(flags);
  } catch (const UsageError& error) {
    return report(kWrongUsage, with_flag_name(error.what()));
  } catch (const OutOfMemory&) {
    return report(kFailure, detail::cat("out of memory; ", command->to_save_memory));
  } catch (const std::bad_alloc&) {
    return report(kFailure, detail::cat("out of memory; ", command->to_save_memory));
  }
}

}  // namespace
}  // namespace elman::program

int main(int argc, char** argv) {
  try {
    return elman::program::run_program(argc, argv);
  } catch (const std::exception& error) {
    return elman::program::report(elman::program::kFailure, error.what());
  }
}
