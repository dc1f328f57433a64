#include "training/checkpoint.h"

#include <cmath>
#include <type_traits>
#include <utility>

#include "files/archive.h"
#include "files/output_file.h"

namespace elman::detail {
namespace {

using nlohmann::json;

constexpr ArchiveKind kCheckpoint = {"checkpoint", 1};

// The format: each struct's members, under the keys that they have in the file. Reading and writing both follow it.
template <class T, class Visit>
void for_each_member(T& it, Visit visit) {
  using Type = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Type, Recipe>) {
    visit("steps", it.steps);
    visit("batch", it.batch);
    visit("seq_len", it.seq_len);
    visit("accumulate", it.accumulate);
    visit("lr", it.lr);
    visit("warmup", it.warmup);
    visit("weight_decay", it.weight_decay);
    visit("clip", it.clip);
    visit("seed", it.seed);
    visit("val_every", it.val_every);
    visit("val_limit", it.val_limit);
    visit("patience", it.patience);
  } else if constexpr (std::is_same_v<Type, Score>) {
    visit("targets", it.targets);
    visit("loss", it.loss);
    visit("accuracy", it.accuracy);
    visit("rmse", it.rmse);
    visit("baseline", it.baseline);
    visit("by_target", it.by_target);
  } else if constexpr (std::is_same_v<Type, TargetScore>) {
    visit("name", it.name);
    visit("rmse", it.rmse);
    visit("baseline", it.baseline);
  } else if constexpr (std::is_same_v<Type, Piece>) {
    visit("sequence", it.sequence);
    visit("begin", it.begin);
    visit("end", it.end);
  } else {
    visit("model", it.model);
    visit("data", it.data);
    visit("recipe", it.recipe);
    visit("piece_size", it.piece_size);
    visit("next_piece", it.position.next_piece);
    visit("lanes", it.position.lanes);
    visit("step", it.step);
    visit("validated_step", it.validated_step);
    visit("skipped", it.skipped);
    visit("skipped_in_a_row", it.skipped_in_a_row);
    visit("best_step", it.best_step);
    visit("best", it.best);
  }
}

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;

template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <class T>
concept Vector = std::is_same_v<T, std::vector<typename T::value_type>>;

template <class T>
json encode(const T& value) {
  json node;
  if constexpr (Scalar<T>) {
    node = value;
  } else if constexpr (Optional<T>) {
    node = value ? encode(*value) : json();
  } else if constexpr (Vector<T>) {
    for (const auto& item : value) {
      node.push_back(encode(item));
    }
  } else {
    for_each_member(value, [&](const char* key, const auto& member) { node[key] = encode(member); });
  }
  return node;
}

template <class T>
void decode_into(const json& node, T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    value = node.is_null() ? NAN : node.get<T>();  // JSON has no NaN, which is the score of a target with no values
  } else if constexpr (Scalar<T>) {
    node.get_to(value);
  } else if constexpr (Optional<T>) {
    if (!node.is_null()) {
      decode_into(node, value.emplace());
    }
  } else if constexpr (Vector<T>) {
    for (const json& item : node) {
      decode_into(item, value.emplace_back());
    }
  } else {
    for_each_member(value, [&](const char* key, auto& member) {
      if (node.contains(key)) {  // a member that an earlier release did not have keeps its default
        decode_into(node.at(key), member);
      }
    });
  }
}

}  // namespace

void write_checkpoint(const fs::path& path, const RunState& state, std::vector<std::string_view> tensors) {
  AtomicFile file(path);
  write_archive(kCheckpoint, {encode(state), std::move(tensors)}, [&](std::string_view bytes) { file.append(bytes); });
  file.commit();
}

Checkpoint::Checkpoint(const fs::path& path) : file_(path) {
  Archive archive = read_archive(kCheckpoint, file_.bytes(), path);
  blaming(path, [&] { decode_into(archive.header, state_); });
  tensors_ = std::move(archive.blobs);
}

}  // namespace elman::detail
