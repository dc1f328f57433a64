#include "native/program.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <map>

#include "bridge.h"
#include "common/for_each.h"
#include "native/jobs.h"

namespace elman::native {
namespace {

using kernels::ceil_div, kernels::kNativeRowMultiple;

// Beyond these a step is bound by arithmetic, and would only take long to record.
constexpr size_t kMostInstructions = 20'000;
constexpr int64_t kMostBufferSize = 1 << 22;

// Streams go through the whole program in tiles: enough of them to share each load of a weight, and few enough that
// their values stay in the cache.
constexpr int64_t kMostTileStreams = 48, kMostTileValues = 1 << 22;
// With fewer streams than this for each thread, the threads share each product instead.
constexpr int64_t kLeastThreadStreams = 6;

float* arena_of_this_thread(int64_t size) {
  struct alignas(kNativeRowMultiple * sizeof(float)) Line {
    float values[kNativeRowMultiple];
  };
  thread_local std::vector<Line> lines;
  const size_t needed = size / kNativeRowMultiple + 1;  // the last row may be read past its end
  if (lines.size() < needed) lines.resize(needed);
  return reinterpret_cast<float*>(lines.data());
}

}  // namespace

Rows Program::new_rows(int64_t count, int64_t width) {
  const int64_t pitch = kernels::round_up(width, kNativeRowMultiple);
  if (count * pitch > kMostBufferSize) {
    throw Unsupported(c10::str("a tensor of its step has more than ", kMostBufferSize, " values"));
  }
  buffers_.push_back({.size = count * pitch});
  return {.buffer = std::ssize(buffers_) - 1, .count = count, .pitch = pitch};
}

Rows Program::constant(std::vector<float> values) {
  values.resize(values.size() + kNativeRowMultiple);
  buffers_.push_back({.constants = std::move(values)});
  return {.buffer = std::ssize(buffers_) - 1};
}

void Program::add(std::vector<Rows> reads, const std::vector<Rows>& writes, Function function) {
  if (instructions_.size() == kMostInstructions) {
    throw Unsupported(c10::str("its step takes more than ", kMostInstructions, " kernel calls"));
  }
  const size_t count = reads.size();
  reads.insert(reads.end(), writes.begin(), writes.end());
  TORCH_INTERNAL_ASSERT(reads.size() <= kMostOperands);
  instructions_.push_back({std::move(reads), count, std::move(function)});
}

void Program::finish(const Ports& ports) {
  ports_ = ports;
  context_ = ops::context_for(at::kCPU);
  drop_dead_instructions();
  lay_out_buffers();
}

void Program::drop_dead_instructions() {
  std::vector<bool> needed(buffers_.size());
  needed[ports_.y.rows.buffer] = needed[ports_.next_state.rows.buffer] = true;
  for (auto instruction = instructions_.rbegin(); instruction != instructions_.rend(); ++instruction) {
    const std::span writes = std::span(instruction->operands).subspan(instruction->reads);
    if (std::ranges::none_of(writes, [&](const Rows& rows) { return needed[rows.buffer]; })) {
      instruction->operands.clear();
    }
    for (const Rows& rows : instruction->operands) needed[rows.buffer] = true;
  }
  std::erase_if(instructions_, [](const Instruction& instruction) { return instruction.operands.empty(); });
}

// Each buffer takes the first gap that is free from its first use to its last.
void Program::lay_out_buffers() {
  std::vector<size_t> last_use(buffers_.size());
  for (size_t i = 0; i < instructions_.size(); ++i) {
    for (const Rows& rows : instructions_[i].operands) last_use[rows.buffer] = i;
  }
  last_use[ports_.y.rows.buffer] = last_use[ports_.next_state.rows.buffer] = instructions_.size();

  std::map<int64_t, int64_t> occupants;  // buffers, by their start
  std::vector<bool> is_placed(buffers_.size());
  const auto place = [&](int64_t index) {
    Buffer& buffer = buffers_[index];
    if (is_placed[index] || buffer.size == 0) return;
    for (const auto& [start, other] : occupants) {
      if (start - buffer.start >= buffer.size) break;
      buffer.start = start + buffers_[other].size;
    }
    is_placed[index] = true;
    occupants[buffer.start] = index;
    arena_size_ = std::max(arena_size_, buffer.start + buffer.size);
  };
  place(ports_.x.rows.buffer);
  place(ports_.state.rows.buffer);
  for (size_t i = 0; i < instructions_.size(); ++i) {
    std::erase_if(occupants, [&](const auto& occupant) { return last_use[occupant.second] < i; });
    for (const Rows& rows : instructions_[i].operands) place(rows.buffer);
  }
}

void Program::run(std::span<const Lane> lanes) const {
  const int64_t streams = std::ssize(lanes), threads = at::get_num_threads();
  const int64_t fewest = ceil_div(streams, std::clamp<int64_t>(kMostTileValues / arena_size_, 1, kMostTileStreams));
  const bool shares_tiles = streams >= threads * kLeastThreadStreams;
  const int64_t tiles = shares_tiles ? std::min(kernels::round_up(fewest, threads), streams) : fewest;
  const auto run_tiles = [&](int64_t begin, int64_t end) {
    [[maybe_unused]] const kernels::FlushDenormals flush;
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t first = streams * tile / tiles;
      run_tile(lanes.subspan(first, streams * (tile + 1) / tiles - first));
    }
  };
  shares_tiles ? at::parallel_for(0, tiles, 1, run_tiles) : run_tiles(0, tiles);
}

void Program::run_tile(std::span<const Lane> lanes) const {
  const int64_t streams = std::ssize(lanes);
  float* const arena = arena_of_this_thread(arena_size_ * streams);
  const auto view_of = [&](const Rows& rows) {
    const Buffer& buffer = buffers_[rows.buffer];
    float* const data = buffer.size > 0 ? arena + buffer.start * streams : const_cast<float*>(buffer.constants.data());
    return kernels::View{data + rows.offset, 0, rows.pitch, rows.stride};
  };
  const auto row_of = [&](const Port& port, int64_t stream) { return view_of(port.rows).at<float>(0, stream, 0); };

  for (int64_t i = 0; i < streams; ++i) {
    std::copy_n(lanes[i].x, ports_.x.width, row_of(ports_.x, i));
    std::copy_n(lanes[i].state, ports_.state.width, row_of(ports_.state, i));
  }
  std::array<kernels::View, kMostOperands> views;
  for (const Instruction& instruction : instructions_) {
    std::ranges::transform(instruction.operands, views.begin(), view_of);
    instruction.function({views.data(), streams * instruction.operands.back().count, context_});
  }
  for (int64_t i = 0; i < streams; ++i) {
    std::copy_n(row_of(ports_.y, i), ports_.y.width, lanes[i].y);
    std::copy_n(row_of(ports_.next_state, i), ports_.next_state.width, lanes[i].state);
  }
}

}  // namespace elman::native
