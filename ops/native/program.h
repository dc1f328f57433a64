// The instructions of a native step, and the memory that they work in.
#pragma once

#include <functional>
#include <vector>

#include "common/job.h"
#include "common/sequence.h"
#include "native/step.h"

namespace elman::native {

// An operand: rows of floats in one buffer. Each stream has `count` of them, and the next stream's follow at the same
// pitch, so a kernel sees the rows of all streams as one array.
struct Rows {
  int64_t buffer = 0, offset = 0;
  int64_t count = 1, pitch = 0;
  int64_t stride = 1;  // within a row
};

// What an instruction is given when it runs.
struct Operands {
  const kernels::View* views;  // those that it reads, and then those that it writes
  int64_t rows;                // of the last one, in all streams
  const kernels::Context& context;

  const kernels::View& operator[](size_t i) const { return views[i]; }
};

class Program final : public Step {
 public:
  using Function = std::function<void(const Operands&)>;

  // A new buffer, whose rows are padded to whole packs.
  Rows new_rows(int64_t count, int64_t width);
  // One row, which all streams share.
  Rows constant(std::vector<float> values);
  // In floats for each stream.
  [[nodiscard]] int64_t size_of(int64_t buffer) const { return buffers_[buffer].size; }

  void add(std::vector<Rows> reads, const std::vector<Rows>& writes, Function function);

  // One row that run() copies from or to a lane.
  struct Port {
    Rows rows;
    int64_t width = 0;
  };
  struct Ports {
    Port x, state, y, next_state;
  };

  // Drops the instructions that no result needs, and lays out the buffers.
  void finish(const Ports& ports);

  void run(std::span<const Lane> lanes) const override;

 private:
  static constexpr size_t kMostOperands = 16;

  // In an arena for n streams, it is [n, size] and begins at n * start.
  struct Buffer {
    int64_t size = 0, start = 0;
    std::vector<float> constants{};  // if there are any, it lies here instead
  };

  struct Instruction {
    std::vector<Rows> operands;
    size_t reads;
    Function function;
  };

  void drop_dead_instructions();
  void lay_out_buffers();
  void run_tile(std::span<const Lane> lanes) const;

  std::vector<Buffer> buffers_;
  std::vector<Instruction> instructions_;
  Ports ports_;
  int64_t arena_size_ = 0;  // for each stream
  kernels::Context context_;
};

}  // namespace elman::native
