// The C API: it checks pointers and sizes, calls the C++ runtime, and turns exceptions into statuses.

#include "elman/c_api.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <limits>
#include <type_traits>

#include "elman/sampler.h"
#include "elman/streams.h"
#include "files/errors.h"

struct ElmanModel {
  elman::Model model;
  std::string warnings;
  ElmanModelInfo info = {};  // its strings point into the members above
};

struct ElmanStreams {
  elman::Model model;
  elman::Streams streams;
};

struct ElmanSampler {
  elman::Sampler sampler;
};

namespace {

using elman::StreamStatus;
using elman::UsageError;
using elman::detail::cat;

// A fixed buffer, so that reporting a failure cannot itself run out of memory.
thread_local std::array<char, 8192> last_error = {};

ElmanStatus report(ElmanStatus status, const char* cause) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", cause);
  return status;
}

template <class Work>
ElmanStatus status_of(Work work) noexcept {
  try {
    work();
    return ELMAN_OK;
  } catch (const UsageError& error) {
    return report(ELMAN_INVALID_ARGUMENT, error.what());
  } catch (const elman::OutOfMemory& error) {
    return report(ELMAN_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(ELMAN_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(ELMAN_FAILED, error.what());
  } catch (...) {
    return report(ELMAN_FAILED, "an op threw something that is not a std::exception");
  }
}

template <class T>
T* not_null(const char* name, T* pointer) {
  if (pointer == nullptr) {
    throw UsageError(cat(name, " must not be null"));
  }
  return pointer;
}

template <class T>
std::span<T> array_of(const char* name, T* values, size_t size) {
  if (size > static_cast<size_t>(elman::detail::kMaxCount)) {
    throw UsageError(cat(name, " cannot have a size of ", size));
  }
  return {size == 0 ? values : not_null(name, values), size};
}

// Stores a new handle for the caller, or null if `make` throws.
template <class Handle, class Make>
ElmanStatus create(const char* name, Handle** handle, Make make) {
  return status_of([&] {
    *not_null(name, handle) = nullptr;
    *handle = make().release();
  });
}

// The caller's options, with defaults for any members that its header did not have yet. `first_size` is the size that
// the struct had in the release that introduced it.
template <class Options>
Options read_options(const Options* given, Options defaults, size_t first_size) {
  if (given != nullptr) {
    if (given->struct_size < first_size || given->struct_size > sizeof(Options)) {
      throw UsageError(cat("options have a struct_size of ", given->struct_size, ", and this Elman's is ",
                           sizeof(Options), "; start them from their _INIT, in a header no newer than the library"));
    }
    std::memcpy(&defaults, given, given->struct_size);
  }
  return defaults;
}

ElmanStreamStatus code_of(StreamStatus status) {
  switch (status) {
    case StreamStatus::kOk:
      return ELMAN_STREAM_OK;
    case StreamStatus::kNonFiniteInput:
      return ELMAN_STREAM_NON_FINITE_INPUT;
    case StreamStatus::kUnknownToken:
      return ELMAN_STREAM_UNKNOWN_TOKEN;
    case StreamStatus::kNonFiniteState:
      return ELMAN_STREAM_NON_FINITE_STATE;
    case StreamStatus::kNonFiniteOutput:
      return ELMAN_STREAM_NON_FINITE_OUTPUT;
    case StreamStatus::kNegativeTimeStep:
      return ELMAN_STREAM_NEGATIVE_TIME_STEP;
  }
  __builtin_unreachable();
}

// Cuts the values of a batch, which are int64 tokens or float features, into one input for each stream. They last
// until this thread's next call.
template <class T>
std::span<elman::StreamInput> split_inputs(std::span<const int64_t> ids, std::span<const int64_t> steps,
                                           std::span<const T> values, const char* name, size_t width) {
  thread_local std::vector<elman::StreamInput> inputs;
  inputs.assign(ids.size(), {});
  size_t used = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    elman::detail::check_range("steps", steps[i], 0, elman::detail::kMaxSize);
    const size_t size = steps[i] * width;
    if (size > values.size() - used) {
      throw UsageError(cat(name, "_size is ", values.size(), ", but the steps take at least ", used + size, " values"));
    }
    inputs[i].stream = ids[i];
    if constexpr (std::is_same_v<T, float>) {
      inputs[i].features = values.subspan(used, size);
    } else {
      inputs[i].tokens = values.subspan(used, size);
    }
    used += size;
  }
  if (used != values.size()) {
    throw UsageError(cat(name, "_size is ", values.size(), ", but the steps take ", used, " values"));
  }
  return inputs;
}

template <class T>
void advance(ElmanStreams* handle, size_t count, const int64_t* ids, const int64_t* steps, const T* values,
             size_t values_size, float* outputs, size_t outputs_capacity, ElmanStreamStatus* statuses,
             bool last_only = false) {
  constexpr bool kFeatures = std::is_same_v<T, float>;
  const char* name = kFeatures ? "features" : "tokens";
  const elman::ModelInfo& info = not_null("streams", handle)->model.info();
  if (kFeatures != (info.input == elman::InputKind::kFeatures)) {
    throw UsageError(cat(name, " were given, but the model takes ", kFeatures ? "tokens" : "features"));
  }
  elman::detail::check_range("count", count, 0, handle->streams.size());
  const size_t width = kFeatures ? info.features : 1;
  const std::span<elman::StreamInput> inputs = split_inputs(
      array_of("ids", ids, count), array_of("steps", steps, count), array_of(name, values, values_size), name, width);
  const auto rows_of = [&](size_t i) { return last_only ? std::min<int64_t>(steps[i], 1) : steps[i]; };
  size_t total = 0;
  for (size_t i = 0; i < count; ++i) {
    inputs[i].last_only = last_only;
    total += rows_of(i);
  }
  if (outputs_capacity / info.outputs < total) {
    throw UsageError(
        cat("outputs_capacity is ", outputs_capacity, ", but ", total, " steps give ", info.outputs, " values each"));
  }
  auto next = array_of("outputs", outputs, outputs_capacity).begin();
  const std::span codes = array_of("statuses", statuses, count);

  // Nothing may fail after this, because the streams have moved on.
  const std::vector<elman::StreamOutput> results = handle->streams.advance(inputs);
  for (size_t i = 0; i < count; ++i) {
    codes[i] = code_of(results[i].status);
    next = results[i].status == StreamStatus::kOk
               ? std::copy(results[i].values.begin(), results[i].values.end(), next)
               : std::fill_n(next, rows_of(i) * info.outputs, std::numeric_limits<float>::quiet_NaN());
  }
}

}  // namespace

const char* elman_last_error() { return last_error.data(); }

const char* elman_version() { return ELMAN_VERSION; }

ElmanStatus elman_set_threads(int64_t threads) {
  return status_of([&] { elman::set_threads(threads); });
}

ElmanStatus elman_load_library(const char* path) {
  return status_of([&] { elman::load_library(not_null("path", path)); });
}

ElmanStatus elman_model_load(const char* path, const ElmanModelOptions* options, ElmanModel** model) {
  return create("model", model, [&] {
    const auto given =
        read_options(options, ELMAN_MODEL_OPTIONS_INIT, offsetof(ElmanModelOptions, native_step) + sizeof(int64_t));
    auto handle =
        std::make_unique<ElmanModel>(elman::Model(not_null("path", path), {.device = not_null("device", given.device),
                                                                           .dtype = not_null("dtype", given.dtype),
                                                                           .features = given.features,
                                                                           .native_step = given.native_step != 0}));
    const elman::ModelInfo& info = handle->model.info();
    for (const std::string& warning : info.warnings) {
      handle->warnings += warning + '\n';
    }
    handle->info = {.features = info.features,
                    .vocab_size = info.vocab_size,
                    .outputs = info.outputs,
                    .state_size = info.state_size,
                    .device = info.device.c_str(),
                    .dtype = info.dtype.c_str(),
                    .fingerprint = info.fingerprint.c_str(),
                    .metadata = info.metadata.c_str(),
                    .warnings = handle->warnings.c_str(),
                    .why_not_native = info.why_not_native.c_str()};
    return handle;
  });
}

ElmanStatus elman_model_info(const ElmanModel* model, const ElmanModelInfo** info) {
  return status_of([&] { *not_null("info", info) = &not_null("model", model)->info; });
}

void elman_model_free(ElmanModel* model) { delete model; }

const char* elman_stream_status_text(ElmanStreamStatus status) {
  switch (status) {
    case ELMAN_STREAM_OK:
      return "ok";
    case ELMAN_STREAM_NON_FINITE_INPUT:
      return "a feature is NaN or infinite";
    case ELMAN_STREAM_UNKNOWN_TOKEN:
      return "a token is outside the vocabulary";
    case ELMAN_STREAM_NON_FINITE_STATE:
      return "the state would have overflowed or become NaN";
    case ELMAN_STREAM_NON_FINITE_OUTPUT:
      return "an output would have overflowed or become NaN";
    case ELMAN_STREAM_NEGATIVE_TIME_STEP:
      return "a time step is negative";
    default:
      return "an unknown status";
  }
}

ElmanStatus elman_streams_create(const ElmanModel* model, int64_t count, const ElmanStreamsOptions* options,
                                 ElmanStreams** streams) {
  return create("streams", streams, [&] {
    const auto given =
        read_options(options, ELMAN_STREAMS_OPTIONS_INIT, offsetof(ElmanStreamsOptions, cuda_graphs) + sizeof(int64_t));
    const elman::Model& loaded = not_null("model", model)->model;
    return std::make_unique<ElmanStreams>(loaded,
                                          elman::Streams(loaded, count, {.cuda_graphs = given.cuda_graphs != 0}));
  });
}

void elman_streams_free(ElmanStreams* streams) { delete streams; }

ElmanStatus elman_streams_advance_features(ElmanStreams* streams, size_t count, const int64_t* ids,
                                           const int64_t* steps, const float* features, size_t features_size,
                                           float* outputs, size_t outputs_capacity, ElmanStreamStatus* statuses) {
  return status_of(
      [&] { advance(streams, count, ids, steps, features, features_size, outputs, outputs_capacity, statuses); });
}

ElmanStatus elman_streams_advance_tokens(ElmanStreams* streams, size_t count, const int64_t* ids, const int64_t* steps,
                                         const int64_t* tokens, size_t tokens_size, float* outputs,
                                         size_t outputs_capacity, ElmanStreamStatus* statuses) {
  return status_of(
      [&] { advance(streams, count, ids, steps, tokens, tokens_size, outputs, outputs_capacity, statuses); });
}

ElmanStatus elman_streams_advance_features_last(ElmanStreams* streams, size_t count, const int64_t* ids,
                                                const int64_t* steps, const float* features, size_t features_size,
                                                float* outputs, size_t outputs_capacity, ElmanStreamStatus* statuses) {
  return status_of([&] {
    advance(streams, count, ids, steps, features, features_size, outputs, outputs_capacity, statuses,
            /*last_only=*/true);
  });
}

ElmanStatus elman_streams_advance_tokens_last(ElmanStreams* streams, size_t count, const int64_t* ids,
                                              const int64_t* steps, const int64_t* tokens, size_t tokens_size,
                                              float* outputs, size_t outputs_capacity, ElmanStreamStatus* statuses) {
  return status_of([&] {
    advance(streams, count, ids, steps, tokens, tokens_size, outputs, outputs_capacity, statuses, /*last_only=*/true);
  });
}

ElmanStatus elman_streams_reset(ElmanStreams* streams, int64_t id) {
  return status_of([&] { not_null("streams", streams)->streams.reset(id); });
}

ElmanStatus elman_streams_save(const ElmanStreams* streams, int64_t id, void* bytes, size_t capacity, size_t* size) {
  return status_of([&] {
    const std::span buffer = array_of("bytes", static_cast<char*>(bytes), capacity);
    const std::string saved = not_null("streams", streams)->streams.save(id);
    *not_null("size", size) = saved.size();
    if (bytes == nullptr) {
      return;
    }
    if (capacity < saved.size()) {
      throw UsageError(cat("capacity is ", capacity, ", but the state takes ", saved.size(), " bytes"));
    }
    std::copy(saved.begin(), saved.end(), buffer.begin());
  });
}

ElmanStatus elman_streams_restore(ElmanStreams* streams, int64_t id, const void* bytes, size_t size) {
  return status_of([&] {
    const std::span saved = array_of("bytes", static_cast<const char*>(bytes), size);
    not_null("streams", streams)->streams.restore(id, {saved.data(), saved.size()});
  });
}

ElmanStatus elman_streams_warm_up(ElmanStreams* streams) {
  return status_of([&] { not_null("streams", streams)->streams.warm_up(); });
}

ElmanStatus elman_sampler_create(const ElmanSamplerOptions* options, ElmanSampler** sampler) {
  return create("sampler", sampler, [&] {
    const auto given =
        read_options(options, ELMAN_SAMPLER_OPTIONS_INIT, offsetof(ElmanSamplerOptions, seed) + sizeof(int64_t));
    return std::make_unique<ElmanSampler>(elman::Sampler(
        {.temperature = given.temperature, .top_k = given.top_k, .top_p = given.top_p, .seed = given.seed}));
  });
}

void elman_sampler_free(ElmanSampler* sampler) { delete sampler; }

ElmanStatus elman_sampler_draw(ElmanSampler* sampler, const float* logits, size_t size, int64_t* token) {
  return status_of([&] {
    elman::detail::check_range("size", size, 1, elman::detail::kMaxSize);
    int64_t& drawn = *not_null("token", token);
    drawn = not_null("sampler", sampler)->sampler(array_of("logits", logits, size));
  });
}
