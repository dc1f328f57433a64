// elman_test_host SCENARIO DEVICE FILE...: what only a program around the runtime can see.

#include <ATen/ops/rand.h>

#include <atomic>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "elman/streams.h"

namespace {

using Arguments = std::vector<std::string>;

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
      elman::Streams(elman::Model(path, options), 64).warm_up();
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

}  // namespace

int main(int argc, char** argv) try {
  const Arguments all(argv + 1, argv + argc);
  const auto scenario = all.at(0) == "load-together" ? load_together
                        : all.at(0) == "feed"        ? feed
                                                     : capture_beside_random_ops;
  scenario({.device = all.at(1)}, {all.begin() + 2, all.end()});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
