#include "common/sequence.h"

#include <gtest/gtest.h>

#include <array>
#include <string>

namespace elman::kernels {
namespace {

// Six steps, of which `length` are live, with resets at times 0, 2 and 5. A step is '.' if live and ' ' if idle, with a
// '|' before it if the state is zeroed there. The last is step 6, which stands for h_n.
std::string picture(int64_t length, bool reverse) {
  std::array reset{true, false, true, false, false, true};
  const BatchInfo batch{
      .steps = 6, .sequences = 1, .lengths = {&length, 0, 0, 1}, .reset = {reset.data(), 1, 0, 0}, .reverse = reverse};
  const SequenceMask sequence_mask(batch, 0);
  const StepMask step_mask = sequence_mask.step_mask(-3);
  std::string text;
  for (int step = 0; step <= batch.steps; ++step) {
    EXPECT_EQ(step_mask.idle(step + 3), !sequence_mask.live(step));
    if (step_mask.cut_before(step + 3)) text += '|';
    text += step_mask.idle(step + 3) ? ' ' : '.';
  }
  return text;
}

TEST(SequenceMask, CutsComeBeforeMarkedSteps) { EXPECT_EQ(picture(6, false), "|..|...|. "); }
TEST(SequenceMask, ReversedCutsComeAfterThem) { EXPECT_EQ(picture(6, true), ".|...|..| "); }

TEST(SequenceMask, PaddingIsIdleAndHasNoCuts) {
  EXPECT_EQ(picture(4, false), "|..|..   ");
  EXPECT_EQ(picture(4, true), "  ..|..| ");
}

TEST(SequenceMask, LengthsAreClamped) {
  EXPECT_EQ(picture(99, true), picture(6, true));
  EXPECT_EQ(picture(-1, false), "       ");
}

}  // namespace
}  // namespace elman::kernels
