#include "files/errors.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>
#include <stdexcept>
#include <string_view>
#include <system_error>

namespace elman::detail {

std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) {
    text += cat(text.empty() ? "" : ", ", size);
  }
  return cat('[', text, ']');
}

std::string last_system_error() { return std::generic_category().message(errno); }

std::string cause_of(const std::exception& error) {
  std::string_view text = error.what();
  // The TorchScript interpreter prints its traceback first, then "SomeError: the cause".
  if (text.find("Traceback of TorchScript") != std::string_view::npos) {
    constexpr std::string_view kMarker = "Error: ";
    const size_t marker = text.find(kMarker, text.rfind("<--- HERE"));
    if (marker != std::string_view::npos) {
      text.remove_prefix(marker + kMarker.size());
    }
  }
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  return std::string(text.substr(0, text.find('\n')));
}

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
      dynamic_cast<const std::length_error*>(&error) != nullptr) {
    return true;
  }
  // The TorchScript interpreter rethrows everything as std::runtime_error, so only the words are left.
  constexpr std::array kSigns = {"out of memory", "can't allocate memory", "bad_alloc", "ALLOC_FAILED"};
  const std::string cause = cause_of(error);
  return std::any_of(kSigns.begin(), kSigns.end(),
                     [&](const char* sign) { return cause.find(sign) != std::string::npos; });
}

}  // namespace elman::detail
