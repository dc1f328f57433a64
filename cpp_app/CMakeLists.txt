# libelman_runtime.so and the elman program. Only the sources of elman_runtime itself see libtorch's headers.

include(Dependencies)
elman_require(nlohmann_json spdlog CLI11)
elman_require_xxhash()

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_UNITY_BUILD ON) # as in ops/

# Files, data and formats, which the tests also link directly.
add_library(elman_data OBJECT
  data/array.cpp
  data/batcher.cpp
  data/dataset.cpp
  data/order.cpp
  data/part.cpp
  data/prepared.cpp
  data/survey.cpp
  files/archive.cpp
  files/errors.cpp
  files/file.cpp
  files/format_1.cpp
  files/hash.cpp
  files/npy.cpp
  files/output_file.cpp
  files/zip.cpp)
target_include_directories(elman_data PUBLIC . include)
target_link_libraries(elman_data PUBLIC nlohmann_json::nlohmann_json PRIVATE elman_xxhash)

add_library(elman_runtime SHARED
  model/compiled_network.cpp
  model/contract.cpp
  model/description.cpp
  model/fingerprint.cpp
  model/graph.cpp
  model/library.cpp
  model/model.cpp
  model/native_step.cpp
  model/script_network.cpp
  streams/c_api.cpp
  streams/native_rounds.cpp
  streams/run.cpp
  streams/sampler.cpp
  streams/state_table.cpp
  streams/streams.cpp
  training/checkpoint.cpp
  training/corpus.cpp
  training/learner.cpp
  training/recipe.cpp
  training/reporter.cpp
  training/run_files.cpp
  training/scoring.cpp
  training/train.cpp)
add_library(Elman::runtime ALIAS elman_runtime)
target_include_directories(elman_runtime PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
# For ops/native/step.h, and the sampler's SIMD.
target_include_directories(elman_runtime PRIVATE "${PROJECT_SOURCE_DIR}/ops" "${PROJECT_SOURCE_DIR}/kernels")
target_compile_features(elman_runtime PUBLIC cxx_std_20)
target_compile_definitions(elman_runtime PRIVATE AT_PER_OPERATOR_HEADERS)
target_compile_definitions(elman_runtime PRIVATE "ELMAN_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(elman_runtime PRIVATE elman_data Elman::ops ${CMAKE_DL_LIBS})
# libtorch exports its own copies of parts of std::filesystem. A C host, unlike a C++ one, would find those first.
target_link_options(elman_runtime PRIVATE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
if(ELMAN_WITH_CUDA)
  target_sources(elman_runtime PRIVATE streams/cuda_graphs.cpp)
  target_compile_definitions(elman_runtime PRIVATE ELMAN_WITH_CUDA)
  target_link_libraries(elman_runtime PRIVATE CUDA::cudart)
endif()

add_executable(elman program/commands.cpp program/log.cpp program/main.cpp program/output.cpp program/process.cpp)
target_include_directories(elman PRIVATE .)
target_link_libraries(elman PRIVATE Elman::runtime CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog)
