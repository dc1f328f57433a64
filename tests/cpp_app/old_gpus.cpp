// Preloaded, it makes the CUDA runtime report two GPUs of compute capability 7.5, on any machine.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cudaGetDeviceCount(int* count) {
  *count = 2;
  return 0;
}

int cudaDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  constexpr int kMajor = 75;
  *value = attribute == kMajor ? 7 : 5;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
