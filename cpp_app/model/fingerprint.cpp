#include "model/fingerprint.h"

#include <torch/csrc/jit/api/module.h>

#include <set>

#include "files/format_1.h"
#include "files/hash.h"

namespace elman::detail {
namespace {

std::string hash_of(const std::set<std::string>& parts) {
  Hash hash;
  for (const std::string& part : parts) {
    hash.add(part);
  }
  return hash.hex();
}

void add_value(Hash& hash, const c10::IValue& value) {
  if (value.isTensor()) {
    if (const at::Tensor& tensor = value.toTensor(); tensor.defined() && tensor.layout() == at::kStrided) {
      hash.add(cat(tensor.scalar_type(), shape_text(tensor.sizes())));
      hash.add(bytes_in(tensor.detach().cpu().contiguous()));
    }
  } else if (value.isScalar() || value.isString()) {
    hash.add(cat(value));
  } else if (value.isList() || value.isTuple()) {
    for (const c10::IValue& item : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
      add_value(hash, item);
    }
  } else if (value.isGenericDict()) {
    for (const auto& item : value.toGenericDict()) {
      add_value(hash, item.key());
      add_value(hash, item.value());
    }
  } else if (value.isEnum()) {
    hash.add(value.toEnumHolder()->name());
  } else if (value.isObject() && !value.isModule()) {
    for (const c10::IValue& slot : value.toObjectRef().slots()) {
      add_value(hash, slot);
    }
  }
}

// "a.___torch_mangle_12.B" becomes "a.B".
std::string without_mangling(std::string_view source) {
  constexpr std::string_view kMangle = "___torch_mangle_";
  std::string plain;
  for (size_t at = 0; (at = source.find(kMangle)) != std::string_view::npos;) {
    plain += source.substr(0, at);
    source.remove_prefix(std::min(source.find_first_not_of("0123456789.", at + kMangle.size()), source.size()));
  }
  return plain += source;
}

}  // namespace

std::string weights_fingerprint(const std::vector<NamedTensor>& tensors) {
  format_1::Hash hash;
  for (const NamedTensor& named : tensors) {
    hash.add(named.name).add(bytes_in(named.tensor.detach().cpu().contiguous()));
  }
  return hash.hex();
}

std::string attributes_fingerprint(const torch::jit::Module& module) {
  std::set<std::string> attributes;
  for (const auto& attribute : module.named_attributes()) {
    if (attribute.name != "training" && !attribute.name.ends_with(".training")) {
      Hash hash;
      add_value(hash, attribute.value);
      attributes.insert(attribute.name + hash.hex());
    }
  }
  return hash_of(attributes);
}

std::string code_fingerprint(const std::vector<std::string>& sources) {
  std::set<std::string> definitions;
  for (const std::string& source : sources) {
    const std::string plain = without_mangling(source);
    for (size_t begin = 0; begin < plain.size();) {
      const size_t last = std::min({plain.find("\nclass ", begin), plain.find("\ndef ", begin), plain.size() - 1});
      definitions.insert(plain.substr(begin, last - begin));
      begin = last + 1;
    }
  }
  return hash_of(definitions);
}

}  // namespace elman::detail
