// Continues two texts at once with a byte-level model.

#include <elman/sampler.h>
#include <elman/streams.h>

#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

// A char may be negative, and a token is a byte from 0 to 255.
static std::vector<int64_t> tokens_of(const std::string& text) {
  const std::vector<unsigned char> bytes(text.begin(), text.end());
  return {bytes.begin(), bytes.end()};
}

int main(int argc, char** argv) try {
  const elman::Model model(argc > 1 ? argv[1] : "trained.pt");
  elman::Streams streams(model, 2);
  streams.warm_up();
  elman::Sampler sample({.temperature = 0});

  std::vector<std::string> texts = {argc > 2 ? argv[2] : "the quick", "jumps over the"};
  std::vector<std::vector<int64_t>> next = {tokens_of(texts[0]), tokens_of(texts[1])};
  for (int step = 0; step < 10; ++step) {
    // The first call brings each stream its whole prompt, and the later ones a token each.
    const std::vector<elman::StreamInput> inputs = {{.stream = 0, .tokens = next[0]}, {.stream = 1, .tokens = next[1]}};
    const std::vector<elman::StreamOutput> outputs = streams.advance(inputs);
    for (size_t i = 0; i < texts.size(); ++i) {
      if (outputs[i].status != elman::StreamStatus::kOk || outputs[i].values.empty()) {
        throw std::runtime_error("stream " + std::to_string(i) + " took no step");
      }
      next[i] = {sample(std::span(outputs[i].values).last(model.info().outputs))};
      texts[i] += static_cast<char>(next[i][0]);
    }
  }
  std::cout << texts[0] << '\n' << texts[1] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
