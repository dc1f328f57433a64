// The places of every tensor that depends on the step's input or state. Such a tensor is called live.
//
// They are kept for whole storages, so views and writes in place need no rule.
#pragma once

#include <unordered_map>

#include "native/places.h"

namespace elman::native {

// The places of a complex tensor have a further dimension, for its two parts.
class Shadows {
 public:
  // Whether it shares its storage with any live value.
  [[nodiscard]] bool is_live(const at::Tensor& tensor) const;

  // A copy, which later writes leave alone. The tensor need not be live.
  [[nodiscard]] Places read(const at::Tensor& tensor) const;
  // Makes it live. There must be as many places as it has values.
  void write(const at::Tensor& tensor, const Places& places);

 private:
  struct Shadow {
    c10::Storage storage;  // held, so that no other takes its address
    at::ScalarType type;   // of its real values
    Places places;
  };

  static Places view(const Shadow& shadow, const at::Tensor& real);

  std::unordered_map<const c10::StorageImpl*, Shadow> shadows_;
};

}  // namespace elman::native
