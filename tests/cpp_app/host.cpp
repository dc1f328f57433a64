// elman_test_host SCENARIO DEVICE FILE...: what only a program around the runtime can see.

#include <ATen/ops/rand.h>
#include <ATen/record_function.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "elman/streams.h"

namespace {

using Arguments = std::vector<std::string>;

thread_local int64_t allocations = 0;  // by operator new, which every tensor needs too

void load_together(const elman::ModelOptions& options, const Arguments& paths) {
  std::vector<std::future<int>> threads;
  std::vector<std::string> descriptions;
  descriptions.reserve(paths.size());
  threads.reserve(2 * paths.size());
  for (const std::string& path : paths) {
    descriptions.push_back(elman::Model(path, options).info().metadata);
  }
  for (size_t i = 0; i < 2 * paths.size(); ++i) {
    threads.push_back(std::async(std::launch::async, [&, own = i % paths.size()] {
      int wrong = 0;
      for (int load = 0; load < 25; ++load) {
        wrong += elman::Model(paths[own], options).info().metadata == descriptions[own] ? 0 : 1;
      }
      return wrong;
    }));
  }
  int wrong = 0;
  for (std::future<int>& thread : threads) {
    wrong += thread.get();
  }
  std::cout << wrong << " loads got another description\n";
}

// Captures each model's graphs while another thread draws random numbers. An exception of that thread ends the program.
void capture_beside_random_ops(const elman::ModelOptions& options, const Arguments& paths) {
  const auto draw = [&] { static_cast<void>(at::rand({8}, at::Device(options.device))); };
  draw();
  std::atomic<bool> done = false;
  std::future<void> drawing = std::async(std::launch::async, [&] {
    while (!done) {
      draw();
    }
  });
  for (const std::string& path : paths) {
    try {
      elman::Streams(elman::Model(path, {.device = options.device, .native_step = false}), 64).warm_up();
      std::cout << "ready\n";
    } catch (const elman::Error& error) {
      std::cout << error.what() << '\n';
    }
  }
  done = true;
  drawing.get();
  draw();
}

// Each further argument is the value of all features in one step of stream 0. Stream 1 always gets ones.
void feed(const elman::ModelOptions& options, const Arguments& arguments) {
  const elman::Model model(arguments.at(0), options);
  elman::Streams streams(model, 2);
  const std::vector<float> ones(model.info().features, 1);
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::vector<float> values(ones.size(), std::stof(arguments[i]));
    const std::string before = streams.save(0);
    const auto outputs = streams.advance(std::vector<elman::StreamInput>{{1, {}, ones}, {0, {}, values}});
    std::cout << "status " << static_cast<int>(outputs[1].status) << (streams.save(0) == before ? ", kept" : ", moved")
              << ", other " << static_cast<int>(outputs[0].status) << '\n';
  }
}

// Prints the allocations of a single step of one stream, and of three, once the same call has been made before.
void count_allocations(const elman::ModelOptions& options, const Arguments& paths) {
  elman::Streams streams(elman::Model(paths.at(0), options), 3);
  const std::vector<int64_t> token = {1};
  const std::vector<elman::StreamInput> inputs = {{0, token}, {1, token}, {2, token}};
  const auto print_steady = [](const auto& call) {
    call();
    allocations = 0;
    call();
    std::cout << std::exchange(allocations, 0) << '\n';
  };
  print_steady([&] { streams.advance(inputs[0]); });
  print_steady([&] { streams.advance(inputs); });
}

// At the first op of a long input on stream 0, one thread takes a step of stream 1, and another saves stream 0.
void interrupt_a_long_input(const elman::ModelOptions& options, const Arguments& paths) {
  static elman::Streams* streams = nullptr;  // the profiler's callbacks are plain functions
  static std::future<elman::StreamOutput> step;
  static std::future<std::string> saved;
  static bool overtook = false;
  static const std::vector<int64_t> kTokens(20'000, 1);
  const auto at_each_op = [](const at::RecordFunction& /*op*/) -> std::unique_ptr<at::ObserverContext> {
    if (!step.valid()) {
      step = std::async(std::launch::async, [] { return streams->advance({1, std::span(kTokens).first(1)}); });
      saved = std::async(std::launch::async, [] { return streams->save(0); });
    }
    overtook = step.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
    return nullptr;
  };
  elman::Streams own(elman::Model(paths.at(0), options), 2);
  streams = &own;
  const at::CallbackHandle callback = at::addThreadLocalCallback(at::RecordFunctionCallback(at_each_op));
  own.advance({.stream = 0, .tokens = kTokens, .last_only = true});
  at::removeCallback(callback);
  std::cout << "the step " << (overtook ? "overtook" : "waited") << ", status " << static_cast<int>(step.get().status)
            << "\nthe state was saved " << (saved.get() == own.save(0) ? "at the end" : "midway") << '\n';
}

}  // namespace

void* operator new(size_t size) {
  ++allocations;
  void* const memory = std::malloc(size);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

int main(int argc, char** argv) try {
  const Arguments all(argv + 1, argv + argc);
  const std::map<std::string, decltype(&feed)> scenarios = {{"load-together", load_together},
                                                            {"capture-beside-random-ops", capture_beside_random_ops},
                                                            {"feed", feed},
                                                            {"count-allocations", count_allocations},
                                                            {"interrupt-a-long-input", interrupt_a_long_input}};
  scenarios.at(all.at(0))({.device = all.at(1)}, {all.begin() + 2, all.end()});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
