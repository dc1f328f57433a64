#include "files/archive.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "files/file.h"
#include "files/format_1.h"
#include "files/hash.h"

namespace elman::detail {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the file formats are read and written as little-endian");

constexpr const char *kMetadata = "__metadata__", *kChecksum = "checksum";
constexpr size_t kNumberSize = sizeof(uint64_t);

Archive read_safetensors(ArchiveReader& reader) {
  const std::string_view file = reader.rest;
  if (file.size() <= kNumberSize || file[kNumberSize] != '{') {
    fail(reader.source, "not an Elman ", reader.kind);
  }
  const json header = json::parse(reader.take(reader.take_number()));
  const json metadata = header.value(kMetadata, json::object());
  reader.check_kind(metadata.value("kind", json()), json::parse(metadata.value("format_version", "0")));
  const std::string_view data = reader.take(header.at(kChecksum).at("data_offsets").at(0));
  const std::string_view covered = file.substr(0, file.size() - reader.rest.size());
  reader.check_end(xxh3({&covered, 1}));

  Archive archive{.header = json::parse(metadata.at("header").get<std::string>()), .tensors = {}};
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata && name != kChecksum) {
      const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
      ArchiveReader within{reader.kind, data, reader.source};
      within.take(begin);
      archive.tensors.push_back({name, entry.at("dtype"), entry.at("shape"), within.take(end - begin)});
    }
  }
  return archive;
}

}  // namespace

void write_archive(const char* kind, Archive archive, const std::function<void(std::string_view)>& sink) {
  // In this order, each tensor starts at a multiple of its type's size.
  std::ranges::sort(archive.tensors, std::greater(), [](const ArchivedTensor& tensor) {
    return std::pair(std::countr_zero(tensor.bytes.size() | kNumberSize), std::string_view(tensor.name));
  });
  uint64_t checksum = 0;
  archive.tensors.push_back({kChecksum, "U8", {kNumberSize}, bytes_of(std::span(&checksum, 1))});

  json header;
  header[kMetadata] = {
      {"kind", kind}, {"format_version", cat(Archive::kFormatVersion)}, {"header", archive.header.dump()}};
  uint64_t end = 0;
  for (const ArchivedTensor& tensor : archive.tensors) {
    const uint64_t begin = std::exchange(end, end + tensor.bytes.size());
    header[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.append(-text.size() % kNumberSize, ' ');

  const uint64_t text_size = text.size();
  std::vector<std::string_view> parts = {bytes_of(std::span(&text_size, 1)), text};
  std::ranges::transform(archive.tensors, std::back_inserter(parts), &ArchivedTensor::bytes);
  checksum = xxh3(std::span(parts).first(parts.size() - 1));
  std::ranges::for_each(parts, std::cref(sink));
}

Archive read_archive(const char* kind, std::string_view bytes, const fs::path& source) {
  ArchiveReader reader{kind, bytes, source};
  try {
    return bytes.starts_with(format_1::kMagic) ? format_1::read_archive(reader) : read_safetensors(reader);
  } catch (const json::exception&) {
    fail(source, "the ", kind, " is damaged: its header does not parse");
  }
}

std::string_view ArchiveReader::take(uint64_t size) {
  if (size > rest.size()) {
    fail(source, "the ", kind, " is truncated");
  }
  return std::exchange(rest, rest.substr(size)).substr(0, size);
}

uint64_t ArchiveReader::take_number() {
  uint64_t number = 0;
  std::memcpy(&number, take(sizeof number).data(), sizeof number);
  return number;
}

void ArchiveReader::check_kind(const json& found, int format_version) const {
  if (found != kind) {
    fail(source, "not an Elman ", kind, found.is_null() ? "" : ", but a " + found.dump());
  }
  if (format_version > Archive::kFormatVersion) {
    fail(source, "the ", kind, " has format version ", format_version, ", and this Elman reads up to ",
         Archive::kFormatVersion, "; upgrade Elman");
  }
}

void ArchiveReader::check_end(uint64_t checksum) {
  if (take_number() != checksum || !rest.empty()) {
    fail(source, "the ", kind, " is damaged: its checksum does not match");
  }
}

}  // namespace elman::detail
