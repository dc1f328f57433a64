#include "catalogue/signature.h"

#include <algorithm>
#include <sstream>

namespace elman::catalogue {
namespace {

std::string spell(c10::ArrayRef<at::ScalarType> types) {
  std::string text;
  for (const at::ScalarType type : types)
    text.append(text.empty() ? "" : " or ").append(c10::getDtypeNames(type).first);
  return text;
}

}  // namespace

Signature::Signature(std::string name, const std::string& tensors, std::vector<at::ScalarType> types)
    : name_(std::move(name)), types_(std::move(types)) {
  std::istringstream words(tensors);
  for (std::string word; words >> word;) {
    const size_t end = word.find_first_of("?!:["), bracket = word.find('['), kind = std::min(word.find(':'), bracket);
    Parameter parameter{word.substr(0, end),  word.substr(kind, bracket - kind),
                        word.substr(bracket), word[end] == '?',
                        word[end] == '!',     {}};
    std::istringstream sizes(word.substr(bracket + 1, word.size() - bracket - 2));
    for (std::string size; std::getline(sizes, size, ',');) {
      parameter.sizes.push_back(std::isdigit(size[0]) != 0 ? Size{0, std::stoll(size)} : Size{size[0], 0});
    }
    parameters_.push_back(std::move(parameter));
  }
}

std::string Signature::schema(const std::string& scalars, size_t results) const {
  std::string text = name_ + "(";
  char alias = 'a';
  for (const Parameter& parameter : parameters_) {
    text += text.back() == '(' ? "Tensor" : ", Tensor";
    if (parameter.changed) text += c10::str("(", alias++, "!)");
    text += parameter.optional ? "? " + parameter.name + "=None" : " " + parameter.name;
  }
  text += (scalars.empty() ? "" : ", ") + scalars + ") -> (";
  for (size_t i = 0; i < results; ++i) text += i == 0 ? "Tensor" : ", Tensor";
  return text + ")";
}

void Signature::check(c10::ArrayRef<c10::IValue> arguments) const {
  const at::Tensor& first = arguments[0].toTensor();
  TORCH_CHECK(first.is_cpu() || first.is_cuda() || first.is_meta(), "elman::", name_, ": ", parameters_[0].name,
              " must be on the CPU or a CUDA device, but is on ", first.device());
  c10::SmallVector<std::pair<char, c10::SymInt>, 4> letters;

  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (arguments[i].isNone()) continue;
    const Parameter& parameter = parameters_[i];
    const at::Tensor& tensor = arguments[i].toTensor();
    const auto subject = [&] { return c10::str("elman::", name_, ": ", parameter.name, " must "); };

    const at::ScalarType type = parameter.kind == ":long"   ? at::kLong
                                : parameter.kind == ":real" ? c10::toRealValueType(first.scalar_type())
                                                            : first.scalar_type();
    const auto types = i == 0 ? c10::ArrayRef(types_) : c10::ArrayRef(type);
    TORCH_CHECK(std::ranges::count(types, tensor.scalar_type()) > 0, subject(), "be ", spell(types), ", but is ",
                spell(tensor.scalar_type()));
    TORCH_CHECK(tensor.device() == first.device(), subject(), "be on ", first.device(), ", but is on ",
                tensor.device());

    const c10::SymIntArrayRef sizes = tensor.sym_sizes();
    if (parameter.shape == "[*]") {
      TORCH_CHECK(i == 0 || sizes == first.sym_sizes(), subject(), "have shape ", first.sym_sizes(), ", but has ",
                  sizes);
      continue;
    }
    TORCH_CHECK(sizes.size() == parameter.sizes.size(), subject(), "have shape ", parameter.shape, ", but has ", sizes);
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      const Size size = parameter.sizes[dim];
      if (size.letter == 0) {
        TORCH_CHECK(sizes[dim] == size.fixed, subject(), "have shape ", parameter.shape, ", but has ", sizes);
      } else if (auto* const known = std::ranges::find(letters, size.letter, &std::pair<char, c10::SymInt>::first);
                 known != letters.end()) {
        TORCH_CHECK(sizes[dim] == known->second, subject(), "have shape ", parameter.shape, " with ", size.letter,
                    " = ", known->second, ", but has ", sizes);
      } else {
        letters.emplace_back(size.letter, sizes[dim]);
      }
    }
  }
}

}  // namespace elman::catalogue
