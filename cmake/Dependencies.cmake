# elman_require(<package>...) defines the usual targets of spdlog, CLI11, nlohmann_json or GTest: from the installed
# package if there is one, and otherwise from a pinned release that is downloaded and built with the project.

include_guard(GLOBAL)
include(FetchContent)

function(elman_require)
  # The oldest version that works, then the repository and tag to fetch.
  set(spdlog_source 1.10 gabime/spdlog v1.15.3)
  set(CLI11_source 2.1 CLIUtils/CLI11 v2.5.0)
  set(nlohmann_json_source 3.11 nlohmann/json v3.12.0)
  set(GTest_source 1.12 google/googletest v1.17.0)

  # Fetched libraries are linked statically, are not installed, and do not answer to our warning rules.
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(INSTALL_GTEST OFF)

  foreach(package IN LISTS ARGN)
    if(NOT DEFINED ${package}_source)
      message(FATAL_ERROR "elman_require: expected spdlog, CLI11, nlohmann_json or GTest, got ${package}.")
    endif()
    list(POP_FRONT ${package}_source oldest repository tag)
    FetchContent_Declare(
      ${package}
      GIT_REPOSITORY "https://github.com/${repository}.git"
      GIT_TAG ${tag}
      GIT_SHALLOW ON
      SYSTEM
      FIND_PACKAGE_ARGS ${oldest} CONFIG GLOBAL)
    FetchContent_MakeAvailable(${package})
  endforeach()
endfunction()

# The same for xxHash, as the target elman_xxhash. It is one header, and distributions ship it with no CMake package.
function(elman_require_xxhash)
  find_path(ELMAN_XXHASH_DIR xxhash.h DOC "The folder that holds xxhash.h, of xxHash 0.8 or later")
  if(NOT ELMAN_XXHASH_DIR)
    FetchContent_Declare(xxHash GIT_REPOSITORY https://github.com/Cyan4973/xxHash.git GIT_TAG v0.8.3 GIT_SHALLOW ON)
    FetchContent_MakeAvailable(xxHash)
    set(ELMAN_XXHASH_DIR "${xxhash_SOURCE_DIR}")
  endif()
  add_library(elman_xxhash INTERFACE IMPORTED GLOBAL)
  target_include_directories(elman_xxhash INTERFACE "${ELMAN_XXHASH_DIR}")
endfunction()
