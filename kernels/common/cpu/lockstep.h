// Threads that share rounds of a few microseconds, too short to start and join them for each.
#pragma once

#include <atomic>
#include <chrono>
#include <span>
#include <thread>
#include <vector>

#include "common/cpu/for_each.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Condition>
void spin_until(const Condition& condition) {
  // After that, the thread that we wait for may need this core.
  constexpr int kSpins = 1 << 10;
  for (int spins = 0; !condition();) {
    if (spins == kSpins) {
      std::this_thread::yield();
    } else {
      ++spins;
#ifdef __x86_64__
      _mm_pause();
#endif
    }
  }
}

// A parallel_for does not promise to run its ranges at once, so a barrier between them could wait for ever. A crew is
// those threads that turn up in time, and so are known to be running.
class Crew {
 public:
  static constexpr int kTooLate = -1;

  explicit Crew(int64_t most_members) : arrivals_(most_members) {}

  // Each thread brings its part of `total`, which tells when all have come. Returns its rank.
  int join(int64_t part, int64_t total) {
    const int rank = roll_.fetch_add(1);
    if (rank >= kClosed) return kTooLate;
    brought_ += part;
    if (rank == 0) {
      const auto deadline = std::chrono::steady_clock::now() + kPatience;
      spin_until([&] { return brought_ == total || std::chrono::steady_clock::now() > deadline; });
      size_ = roll_.fetch_add(kClosed);
    }
    spin_until([&] { return size_ > 0; });
    return rank;
  }

  [[nodiscard]] int size() const { return size_; }

  // The two halves of a barrier. Each member posts its own count: adding to a shared one would stall its core until all
  // its stores had landed.
  void arrive(int rank, int meeting) { arrivals_[rank].count.store(meeting, std::memory_order_release); }
  void await(int meeting) const {
    for (const Arrivals& member : std::span(arrivals_).first(size_)) {
      spin_until([&] { return member.count.load(std::memory_order_acquire) >= meeting; });
    }
  }

 private:
  struct alignas(64) Arrivals {
    std::atomic<int> count = 0;
  };

  static constexpr int kClosed = 1 << 30;
  static constexpr std::chrono::microseconds kPatience{300};  // enough for a sleeping thread to wake

  std::atomic<int> roll_ = 0, size_ = 0;
  std::atomic<int64_t> brought_ = 0;
  std::vector<Arrivals> arrivals_;
};

// The items [begin, end).
struct Part {
  int64_t begin, end;
};

// Runs `rounds` rounds on parts of [0, count), of about `grain` items or more. Each thread gets a new_worker(), and
// calls it with (round, part). A round sees all that earlier rounds wrote, and must not throw.
template <class NewWorker>
Status in_lockstep(const Context& context, int64_t count, int64_t grain, int rounds, const NewWorker& new_worker) {
  Crew crew(count);
  context.parallel_for(count, grain, [&](int64_t offered_begin, int64_t offered_end) {
    auto worker = new_worker();  // if this throws, nobody is waiting for us yet
    const int rank = crew.join(offered_end - offered_begin, count);
    if (rank == Crew::kTooLate) return;
    [[maybe_unused]] const FlushDenormals flush;
    const Part part{count * rank / crew.size(), count * (rank + 1) / crew.size()};
    for (int round = 0; round < rounds; ++round) {
      crew.await(round);
      worker(round, part);
      crew.arrive(rank, round + 1);
    }
  });
  return {};
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
