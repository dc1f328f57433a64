// Autocast for the length of a scope.
#pragma once

#include <ATen/autocast_mode.h>

namespace elman::detail {

// With float32 as the type, it turns autocast off.
class AutocastScope {
 public:
  AutocastScope(at::DeviceType device, at::ScalarType type)
      : device_(device),
        was_enabled_(at::autocast::is_autocast_enabled(device)),
        old_type_(at::autocast::get_autocast_dtype(device)) {
    if (type != at::kFloat) {
      at::autocast::set_autocast_dtype(device, type);
    }
    at::autocast::set_autocast_enabled(device, type != at::kFloat);
  }
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope() {
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, old_type_);
    at::autocast::clear_cache();  // or the next step would compute with this step's weights
  }

 private:
  at::DeviceType device_;
  bool was_enabled_;
  at::ScalarType old_type_;
};

}  // namespace elman::detail
