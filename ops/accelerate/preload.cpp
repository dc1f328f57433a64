// libelman_accelerate.so, for LD_PRELOAD: loading it accelerates the whole process.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "elman/accelerate.h"

namespace {

struct WholeProcess {
  elman::Acceleration handle = elman::accelerate();

  ~WholeProcess() {
    const char* wanted = std::getenv("ELMAN_REPORT");
    if (wanted != nullptr && std::string_view(wanted) == "1") std::fprintf(stderr, "%s\n", handle.report().c_str());
  }
} whole_process;

}  // namespace
