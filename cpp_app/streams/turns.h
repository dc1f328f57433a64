// A lock that a long call lends out between its rounds.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace elman::detail {

class Turns {
 public:
  // Holds the lock for as long as it lives, except while it waits.
  class Turn {
   public:
    explicit Turn(Turns& turns) : turns_(turns), lock_(turns.mutex_, std::defer_lock) {
      ++turns_.asked_;
      lock_.lock();
      ++turns_.given_;
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { turns_.changed_.notify_all(); }

    // Goes to the back of the queue. Unlocking and locking again would almost never let another thread in.
    void let_others_go() {
      const uint64_t ahead = turns_.asked_++;
      wait_until([&] { return turns_.given_ >= ahead; });
      ++turns_.given_;
    }

    // For something that another turn will do.
    template <class Condition>
    void wait_until(Condition holds) {
      if (!holds()) {
        turns_.changed_.notify_all();
        turns_.changed_.wait(lock_, holds);
      }
    }

   private:
    Turns& turns_;
    std::unique_lock<std::mutex> lock_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<uint64_t> asked_ = 0;  // how many turns
  uint64_t given_ = 0;
};

}  // namespace elman::detail
