// The checksums of a zip file, such as a .pt or a .pt2. libtorch writes them, but never checks them or shows them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "files/errors.h"

namespace elman::detail {

// The CRC-32 of each member, by its name within the archive's one folder. Errors name `source`.
std::unordered_map<std::string, uint32_t> stored_checksums(std::string_view file, const fs::path& source);

}  // namespace elman::detail
