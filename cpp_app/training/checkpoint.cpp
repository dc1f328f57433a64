#include "training/checkpoint.h"

#include <cmath>
#include <utility>

#include "files/output_file.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& node, const std::optional<T>& value) { node = value ? json(*value) : json(); }
  static void from_json(const json& node, std::optional<T>& value) {
    value = node.is_null() ? std::nullopt : std::optional(node.get<T>());
  }
};

// The format: members are stored under their names. One that an earlier release did not have keeps its default.
namespace elman {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Recipe, steps, batch, seq_len, accumulate, lr, warmup, weight_decay,
                                                clip, seed, val_every, val_limit, patience)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TargetScore, name, rmse, baseline)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Score, targets, loss, accuracy, rmse, baseline, by_target)

namespace detail {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Piece, sequence, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Batcher::Position, next_piece, lanes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RunState, model, data, recipe, piece_size, position, step,
                                                validated_step, skipped, skipped_in_a_row, best_step, best)

namespace {

using nlohmann::json;

constexpr const char* kCheckpoint = "checkpoint";

RunState state_in(const Archive& archive) {
  json header = archive.header;
  if (archive.format_version == 1) {
    header["position"] = archive.header;  // its members were not nested
  }
  // A target with no values scores NaN, which JSON writes as null.
  if (const json::json_pointer scores("/best/by_target"); header.contains(scores)) {
    for (json& score : header[scores]) {
      std::replace(score.begin(), score.end(), json(), json(NAN));
    }
  }
  return header;
}

}  // namespace

void write_checkpoint(const fs::path& path, const RunState& state, std::vector<ArchivedTensor> tensors) {
  AtomicFile file(path);
  write_archive(kCheckpoint, {state, std::move(tensors)}, [&](std::string_view bytes) { file.append(bytes); });
  file.commit();
}

Checkpoint::Checkpoint(const fs::path& path)
    : file_(path),
      archive_(read_archive(kCheckpoint, file_.bytes(), path)),
      state_(blaming(path, [&] { return state_in(archive_); })) {}

}  // namespace detail
}  // namespace elman
