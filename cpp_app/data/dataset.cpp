#include "data/dataset.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <limits>

#include "files/extension.h"

namespace elman::detail {
namespace {

[[noreturn]] void reject(const Array& array, int64_t sequence, int64_t step, int64_t column, double value,
                         const std::string& expected) {
  fail(array.path(), array.place(sequence, step, column), " holds ", std::setprecision(16), value, "; expected ",
       expected);
}

bool fits_float32(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

bool is_index(double value, int64_t count) {
  return value >= 0 && value < static_cast<double>(count) && value == static_cast<double>(static_cast<int64_t>(value));
}

void check_indices(const Array& array, const Piece& piece, const char* what, int64_t count) {
  const Element& element = array.element();
  if (element.kind == 'u' && element.size < 8 && (int64_t{1} << (8 * element.size)) <= count) {
    return;  // no value of this type is out of range, so a corpus of text is never scanned
  }
  array.for_each_row(piece, [&](int64_t step, std::span<const double> row) {
    if (!is_index(row[0], count)) {
      reject(array, piece.sequence, step, 0, row[0], cat(what, " from 0 to ", count - 1));
    }
  });
}

void check_features(const Array& array, const Piece& piece, bool timed, ColumnSurvey& survey) {
  array.for_each_row(piece, [&](int64_t step, std::span<const double> row) {
    if (const auto bad = std::ranges::find_if_not(row, fits_float32); bad != row.end()) {
      reject(array, piece.sequence, step, bad - row.begin(), *bad, "a finite float32 value");
    }
    if (timed && row.back() < 0) {
      reject(array, piece.sequence, step, array.width() - 1, row.back(),
             "a time step dt of at least 0; are the rows in order of time?");
    }
    survey.add(piece.sequence, step, row);
  });
}

// What a file is, if it begins as a format whose bytes are neither text nor ids. Otherwise null.
const char* packed_format(std::string_view bytes) {
  using namespace std::string_view_literals;
  struct Format {
    size_t offset;
    std::string_view magic;
    const char* name;
  };
  constexpr std::array kFormats = {Format{0, "\x1f\x8b\x08"sv, "gzip"},
                                   Format{0, "PK\3\4"sv, "zip, .npz or torch.save"},
                                   Format{4, "1AY&SY"sv, "bzip2"},
                                   Format{0, "\xfd\x37zXZ\0"sv, "xz"},
                                   Format{0, "\x28\xb5\x2f\xfd"sv, "Zstandard"},
                                   Format{0, "\x04\x22\x4d\x18"sv, "LZ4"},
                                   Format{0, "7z\xbc\xaf\x27\x1c"sv, "7z"},
                                   Format{0, "Rar!\x1a\x07"sv, "RAR"},
                                   Format{257, "ustar\0"sv, "tar"},
                                   Format{257, "ustar  \0"sv, "tar"},
                                   Format{0, "PAR1\x15"sv, "Parquet"},
                                   Format{0, "ARROW1\0"sv, "Arrow"},
                                   Format{0, "\x89HDF\r\n"sv, "HDF5"},
                                   Format{0, "%PDF-"sv, "PDF"},
                                   Format{0, "\x80\x02\x8a\x0a"sv, "torch.save"},
                                   Format{0, "\x80\x04\x95"sv, "pickle"},
                                   Format{0, "\x80\x05\x95"sv, "pickle"}};
  const auto* found = std::ranges::find_if(kFormats, [&](const Format& format) {
    return bytes.substr(std::min(format.offset, bytes.size())).starts_with(format.magic);
  });
  return found == kFormats.end() ? nullptr : found->name;
}

void check_integers(const Array& array, const char* what) {
  if (!array.element().is_integer()) {
    fail(array.path(), "holds floats; expected ", what, " as integers");
  }
}

Array open_tokens(const DataFiles& files, const ModelInfo& model) {
  const std::string& type = files.data_type;
  const bool looks_like_npy = MappedFile(files.data).bytes().starts_with(kNpyMagic);
  if (type == "u16" || type == "u32") {
    if (looks_like_npy) {
      fail(files.data, "is a .npy file, which names its own type; leave out the data type ", type);
    }
    return Array::raw(files.data, type == "u16" ? 2 : 4);
  }
  if (type == "auto" && (looks_like_npy || has_extension(files.data, {".npy", ".npz"}))) {
    return Array::npy(files.data);
  }
  if (!model.byte_level()) {
    fail(files.data, "text needs a byte-level model, and this one has a vocabulary of ", model.vocab_size,
         "; give token ids, as an integer .npy or with the data type u16 or u32");
  }
  return Array::raw(files.data, 1);
}

void check_data_type(const std::string& type) {
  if (type != "auto" && type != "text" && type != "u16" && type != "u32") {
    throw UsageError(cat("data_type must be auto, text, u16 or u32, got ", type));
  }
}

Array open_inputs(const DataFiles& files, const ModelInfo& model) {
  const std::string& type = files.data_type;
  check_data_type(type);
  if (model.input == InputKind::kTokens) {
    Array tokens = open_tokens(files, model);
    check_integers(tokens, "token ids");
    const size_t rank = tokens.shape().size();
    if (rank != 1 && rank != 2) {
      fail(files.data, "has shape ", shape_text(tokens.shape()), "; expected token ids as [T] or [N, T]");
    }
    tokens.set_axes({.sequences = rank == 2, .steps = true});
    return tokens;
  }

  if (type != "auto") {
    fail(files.data, "the data type ", type, " is for tokens, and this model takes features as a .npy file");
  }
  if (names_a_table(files.data) && !MappedFile(files.data).bytes().starts_with(kNpyMagic)) {
    fail(files.data, "not a .npy file; `elman prepare` makes data of a table, and `elman predict` runs a model on one");
  }
  Array features = Array::npy(files.data);
  const size_t rank = features.shape().size();
  const bool fits =
      rank == 1 ? model.features == 1 : (rank == 2 || rank == 3) && features.shape().back() == model.features;
  if (!fits) {
    fail(files.data, "has shape ", shape_text(features.shape()), "; the model takes [T, ", model.features,
         "] or [N, T, ", model.features, "]");
  }
  features.set_axes({.sequences = rank == 3, .steps = true, .width = rank > 1});
  return features;
}

// Without `inputs`, there may be any number of them.
std::vector<int64_t> read_lengths(const fs::path& path, const Array* inputs) {
  Array array = Array::npy(path);
  check_integers(array, "lengths");
  if (array.shape().size() != 1 || (inputs != nullptr && array.shape()[0] != inputs->sequences())) {
    fail(path, "has shape ", shape_text(array.shape()), "; expected ",
         inputs == nullptr
             ? "[N]"
             : cat("[", inputs->sequences(), "], one length for each sequence of ", inputs->path().string()));
  }
  array.set_axes({.steps = true});
  const Piece all = {0, 0, array.steps()};
  check_indices(array, all, "a length", inputs == nullptr ? kMaxSize : inputs->steps() + 1);
  const std::span<const double> lengths = array.read(all);
  return {lengths.begin(), lengths.end()};
}

std::optional<PreparedFolder> open_folder(const DataFiles& files, const ModelInfo& model) {
  if (!is_prepared(files)) {
    return std::nullopt;
  }
  PreparedFolder folder(files);
  folder.check_fits(model);
  return folder;
}

// Finds which of the allowed shapes the targets have. A last axis of size 1 may be left out.
void match_target_axes(Array& targets, const Array& inputs, int64_t width) {
  std::string allowed;
  for (const Axes axes : {Axes{inputs.axes().sequences, true, true}, Axes{inputs.axes().sequences, true, false},
                          Axes{true, false, true}, Axes{true, false, false}}) {
    if ((!axes.width && width != 1) || (axes.sequences && !inputs.axes().sequences)) {
      continue;
    }
    std::vector<int64_t> shape;
    shape.insert(shape.end(), axes.sequences ? 1 : 0, inputs.sequences());
    shape.insert(shape.end(), axes.steps ? 1 : 0, inputs.steps());
    shape.insert(shape.end(), axes.width ? 1 : 0, width);
    if (shape == targets.shape()) {
      targets.set_axes(axes);
      return;
    }
    allowed += cat(allowed.empty() ? "" : " or ", shape_text(shape));
  }
  fail(targets.path(), "has shape ", shape_text(targets.shape()), "; for ", inputs.path().string(),
       " and this model, expected ", allowed);
}

}  // namespace

Inputs::Inputs(const DataFiles& files, const ModelInfo& model, bool end_to_end) : array_(open_inputs(files, model)) {
  if (!files.lengths.empty()) {
    lengths_ = read_lengths(files.lengths, end_to_end ? nullptr : &array_);
  }
  if (end_to_end) {
    array_.divide_rows(lengths_);
  }
  ColumnSurvey survey(array_);
  for (int64_t sequence = 0; sequence < sequences(); ++sequence) {
    const Piece piece = {sequence, 0, length(sequence)};
    if (model.input == InputKind::kTokens) {
      check_indices(array_, piece, "a token id", model.vocab_size);
    } else {
      check_features(array_, piece, model.timed, survey);
    }
  }
  findings_ = survey.findings();
  if (const char* format = packed_format(MappedFile(files.data).bytes()); format && files.data_type != "text") {
    findings_.push_back({cat(files.data.string(), ": this looks like a ", format, " file, and its bytes are read as ",
                             "they are; unpack or convert it first")});
  }
}

std::string Inputs::fingerprint(Coverage coverage) const {
  return joint_fingerprint(coverage, array_.fingerprint(coverage), bytes_of(std::span(lengths_)));
}

Dataset::Dataset(const DataFiles& given, const ModelInfo& model, const Log& log, Split split)
    : folder_(open_folder(given, model)),
      inputs_(folder_ ? folder_->files(split) : given, model, folder_.has_value()),
      task_(model.task) {
  const DataFiles files = folder_ ? folder_->files(split) : given;
  std::vector<Finding> findings = inputs_.findings();
  if (task_ != Task::kLanguage) {
    open_targets(files, model);
    std::ranges::copy(check_targets(model), std::back_inserter(findings));
    if (folder_ && split == Split::kValidation) {
      naive_ = open_like_inputs(folder_->naive_file(), targets().width());
    }
  } else if (!files.targets.empty()) {
    fail(files.targets, "a language model takes no targets: it predicts the next token");
  } else if (model.outputs < model.vocab_size) {
    fail(files.data, "the model cannot predict the next token: it has ", model.outputs, " outputs for ",
         model.vocab_size, " tokens");
  }
  for (const Finding& finding : findings) {
    if (finding.fatal) {
      throw Error(finding.text);
    }
    if (log) {
      log(LogLevel::kWarning, finding.text);
    }
  }
  if (missing_values_ > 0 && missing_values_ == target_values_) {
    fail(files.targets, "every target is missing");
  }
  if (missing_values_ > 0 && log && !folder_) {  // a folder's validation split begins with rows that have none
    log(LogLevel::kInfo, cat(files.targets.string(), ": ", missing_values_, " of ", target_values_,
                             " targets are missing, and are left out of the loss and the scores"));
  }
}

void Dataset::open_targets(const DataFiles& files, const ModelInfo& model) {
  if (files.targets.empty()) {
    fail(files.data, "these features need a file of targets");
  }
  Array& targets = targets_.emplace(Array::npy(files.targets));
  if (task_ == Task::kUnspecified) {
    task_ = targets.element().is_integer() ? Task::kClassification : Task::kRegression;
  }
  const int64_t width = task_ == Task::kRegression ? model.outputs : 1;
  if (folder_) {
    targets = open_like_inputs(files.targets, width);
  } else {
    match_target_axes(targets, inputs_.array(), width);
  }
}

Array Dataset::open_like_inputs(const fs::path& path, int64_t width) const {
  Array array = Array::npy(path);
  array.divide_rows(inputs_.lengths());
  if (array.width() != width) {
    fail(path, "has shape ", shape_text(array.shape()), "; expected ", width, " values a row");
  }
  return array;
}

std::vector<Finding> Dataset::check_targets(const ModelInfo& model) {
  const bool regression = task_ == Task::kRegression;
  ColumnSurvey survey(targets());
  for (int64_t sequence = 0; sequence < inputs_.sequences(); ++sequence) {
    targets().for_each_row(targets_of(whole(sequence)), [&](int64_t step, std::span<const double> row) {
      for (int64_t column = 0; column < std::ssize(row); ++column) {
        if (const double value = row[column]; is_missing(value)) {
          ++missing_values_;
        } else if (regression ? !fits_float32(value) : !is_index(value, model.outputs)) {
          reject(targets(), sequence, step, column, value,
                 regression ? "a finite float32 value, or NaN for none"
                            : cat("a class from 0 to ", model.outputs - 1, ", or -100 for none"));
        }
      }
      target_values_ += std::ssize(row);
      if (regression) {
        survey.add(sequence, step, row);
      }
    });
  }
  return survey.findings();
}

bool Dataset::has_target(const Piece& piece) const {
  const Piece due = targets_of(piece);
  if (missing_values_ == 0) {
    return due.size() > 0;
  }
  bool found = false;
  targets().for_each_row(due, [&](int64_t /*step*/, std::span<const double> row) {
    found = found || !std::ranges::all_of(row, [this](double target) { return is_missing(target); });
  });
  return found;
}

Piece Dataset::whole(int64_t sequence) const {
  const int64_t length = inputs_.length(sequence);
  return {sequence, 0, task_ == Task::kLanguage ? std::max<int64_t>(length - 1, 0) : length};
}

Piece Dataset::targets_of(const Piece& piece) const {
  if (task_ == Task::kLanguage) {
    return {piece.sequence, piece.begin + 1, piece.end + 1};
  }
  if (one_target_each()) {
    const bool due = piece.size() > 0 && piece.end == inputs_.length(piece.sequence);
    return {piece.sequence, 0, due ? 1 : 0};
  }
  return piece;
}

std::string Dataset::fingerprint(Coverage coverage) const {
  const bool inputs_say_it_all = !targets_ && coverage == Coverage::kEveryByte;
  return joint_fingerprint(coverage, inputs_.fingerprint(coverage),
                           inputs_say_it_all ? "" : targets().fingerprint(coverage));
}

std::vector<int64_t> series_lengths(const PreparedFolder& folder, Split split) {
  return read_lengths(folder.files(split).lengths, nullptr);
}

int64_t features_in(const DataFiles& files) {
  check_data_type(files.data_type);
  if (is_prepared(files)) {
    return std::ssize(PreparedFolder(files).names("features"));
  }
  const MappedFile file(files.data);
  if (!file.bytes().starts_with(kNpyMagic)) {
    return 0;
  }
  const ArrayLayout layout = parse_npy(file.bytes(), files.data);
  if (layout.element.is_integer() && layout.shape.size() < 3 && files.targets.empty()) {
    return 0;
  }
  return layout.shape.size() < 2 ? 1 : layout.shape.back();
}

}  // namespace elman::detail
