/* Elman's runtime for C99, and for every language that can call C. Link with libelman_runtime.so.
 *
 * Errors     A function that can fail returns an ElmanStatus, and elman_last_error() gives the cause. A call that
 *            fails changes no stream. A null pointer or a wrong size is ELMAN_INVALID_ARGUMENT. No exception escapes.
 * Ownership  The caller frees each handle once, with its own _free function, in any order. The library keeps no pointer
 *            that it is given, and the caller frees no string.
 * Threads    Any thread may call any function, except that a sampler takes one call at a time, and that a handle must
 *            not be freed while a call uses it. Calls on one ElmanStreams take turns.
 * Growth     Later releases add functions, status codes, and members at the ends of structs, and change nothing else.
 *            Treat an unknown status as a failure.
 */
#ifndef ELMAN_C_API_H
#define ELMAN_C_API_H

#include <stddef.h>
#include <stdint.h>

#define ELMAN_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(modernize-use-using) */

/* ---- Errors and the process ---- */

typedef int32_t ElmanStatus;
enum {
  ELMAN_OK = 0,
  ELMAN_INVALID_ARGUMENT = 1, /* the caller's mistake: a null pointer, a wrong size, or a value out of range */
  ELMAN_OUT_OF_MEMORY = 2,    /* on the host or the GPU; a smaller call may succeed */
  ELMAN_FAILED = 3            /* anything else, such as a damaged file, a missing GPU, or a model that throws */
};

/* One line on this thread's last failure, or "" if it had none. Valid until this thread's next failure. */
ELMAN_C_API const char* elman_last_error(void);

/* For example "0.2.0". */
ELMAN_C_API const char* elman_version(void);

/* Sets how many CPU threads libtorch uses within an op, in the whole process. Call it before other threads use it. */
ELMAN_C_API ElmanStatus elman_set_threads(int64_t threads);

/* Loads a shared library that registers further ops, for the life of the process. Call it before loading the model. */
ELMAN_C_API ElmanStatus elman_load_library(const char* path);

/* ---- Models ---- */

typedef struct ElmanModel ElmanModel;

/* Start every options struct from its _INIT. That sets struct_size, which tells a later release what members the
 * caller knows. A null pointer in the place of options means the defaults. */
typedef struct ElmanModelOptions {
  size_t struct_size;
  const char* device;  /* "cpu", "cuda", "cuda:N", or "auto": the GPU if there is one */
  const char* dtype;   /* "float32", "bfloat16", "float16", or "auto": float32, or what a .pt2 was compiled for */
  int64_t features;    /* the input width of a module whose file does not record it; otherwise 0 */
  int64_t native_step; /* 0 keeps to the model's own code, and saves a packed copy of its weights */
} ElmanModelOptions;
#define ELMAN_MODEL_OPTIONS_INIT {sizeof(ElmanModelOptions), "auto", "auto", 0, 1}

typedef struct ElmanModelInfo {
  int64_t features;   /* input values a step; 0 if the model takes tokens */
  int64_t vocab_size; /* 0 if the model takes features */
  int64_t outputs;    /* output values a step */
  int64_t state_size; /* float32 values a stream */
  const char* device; /* "cpu" or "cuda:N" */
  const char* dtype;
  const char* fingerprint;    /* names the model in its saved states */
  const char* metadata;       /* the file's JSON description, or "" */
  const char* warnings;       /* about the file, such as a weight that is NaN: a line for each, or "" */
  const char* why_not_native; /* why single steps go through the model's own code; "" if they are native */
} ElmanModelInfo;

/* Loads a .pt or a .pt2. Both are code: load them only from a source you trust. On failure, *model is null. */
ELMAN_C_API ElmanStatus elman_model_load(const char* path, const ElmanModelOptions* options, ElmanModel** model);

/* The struct and its strings belong to the model, and are valid until elman_model_free. */
ELMAN_C_API ElmanStatus elman_model_info(const ElmanModel* model, const ElmanModelInfo** info);

/* Streams that were made from the model keep working. Every _free function ignores a null handle. */
ELMAN_C_API void elman_model_free(ElmanModel* model);

/* ---- Streams: many independent live sequences on one model ---- */

typedef struct ElmanStreams ElmanStreams;

typedef struct ElmanStreamsOptions {
  size_t struct_size;
  int64_t cuda_graphs; /* 1: on a GPU, single steps that are not native replay as CUDA graphs; 0: they do not */
} ElmanStreamsOptions;
#define ELMAN_STREAMS_OPTIONS_INIT {sizeof(ElmanStreamsOptions), 1}

/* What became of one stream in a call. With any status but ELMAN_STREAM_OK, it has taken none of its steps, its state
 * is what it was, and its outputs are NaN. The other streams of the call are not affected. */
typedef int32_t ElmanStreamStatus;
enum {
  ELMAN_STREAM_OK = 0,
  ELMAN_STREAM_NON_FINITE_INPUT = 1,
  ELMAN_STREAM_UNKNOWN_TOKEN = 2,
  ELMAN_STREAM_NON_FINITE_STATE = 3,  /* the input was valid, but the state would have overflowed or become NaN */
  ELMAN_STREAM_NON_FINITE_OUTPUT = 4, /* the same of an output; a logit may be minus infinity */
  ELMAN_STREAM_NEGATIVE_TIME_STEP = 5 /* the dt of a timed model */
};

/* The cause in words, such as "a feature is NaN or infinite". Never null. */
ELMAN_C_API const char* elman_stream_status_text(ElmanStreamStatus status);

/* Makes streams 0 to count - 1, all fresh. On failure, *streams is null. */
ELMAN_C_API ElmanStatus elman_streams_create(const ElmanModel* model, int64_t count, const ElmanStreamsOptions* options,
                                             ElmanStreams** streams);

ELMAN_C_API void elman_streams_free(ElmanStreams* streams);

/* Advances `count` streams as one batch. ELMAN_OK says that the call ran: check each stream's status too.
 *
 *   ids       [count]                      the streams, each at most once
 *   steps     [count]                      how many steps each brings, 0 or more; T is their sum
 *   features  [T, ElmanModelInfo.features] the first stream's steps, then the second's, and so on
 *   outputs   [T, ElmanModelInfo.outputs]  written, in the same order
 *   statuses  [count]                      written
 *
 * Sizes count values, not bytes. features_size must be exact, and outputs_capacity may be larger than needed. An array
 * of no values may be null. */
ELMAN_C_API ElmanStatus elman_streams_advance_features(ElmanStreams* streams, size_t count, const int64_t* ids,
                                                       const int64_t* steps, const float* features,
                                                       size_t features_size, float* outputs, size_t outputs_capacity,
                                                       ElmanStreamStatus* statuses);

/* The same for a model that takes tokens, which are [T]. */
ELMAN_C_API ElmanStatus elman_streams_advance_tokens(ElmanStreams* streams, size_t count, const int64_t* ids,
                                                     const int64_t* steps, const int64_t* tokens, size_t tokens_size,
                                                     float* outputs, size_t outputs_capacity,
                                                     ElmanStreamStatus* statuses);

/* The same two, but `outputs` gets only the last step of each stream that brings any, as after a prompt. */
ELMAN_C_API ElmanStatus elman_streams_advance_features_last(ElmanStreams* streams, size_t count, const int64_t* ids,
                                                            const int64_t* steps, const float* features,
                                                            size_t features_size, float* outputs,
                                                            size_t outputs_capacity, ElmanStreamStatus* statuses);
ELMAN_C_API ElmanStatus elman_streams_advance_tokens_last(ElmanStreams* streams, size_t count, const int64_t* ids,
                                                          const int64_t* steps, const int64_t* tokens,
                                                          size_t tokens_size, float* outputs, size_t outputs_capacity,
                                                          ElmanStreamStatus* statuses);

/* Makes a stream fresh, for a new sequence or a new client. */
ELMAN_C_API ElmanStatus elman_streams_reset(ElmanStreams* streams, int64_t id);

/* Writes a stream's state to `bytes`, and its size to *size. With null bytes and a capacity of 0, it only gives the
 * size, which is the same for every state of one model. A capacity that is too small fails, and gives the size too. */
ELMAN_C_API ElmanStatus elman_streams_save(const ElmanStreams* streams, int64_t id, void* bytes, size_t capacity,
                                           size_t* size);

/* A saved state restores into any stream of the same model, on any device and in any type. Bytes that are damaged, or
 * of another model, are ELMAN_FAILED. */
ELMAN_C_API ElmanStatus elman_streams_restore(ElmanStreams* streams, int64_t id, const void* bytes, size_t size);

/* Pays now for what the first single steps would, above all the capture of every CUDA graph. No state changes. */
ELMAN_C_API ElmanStatus elman_streams_warm_up(ElmanStreams* streams);

/* ---- Drawing tokens from a language model's outputs ---- */

typedef struct ElmanSampler ElmanSampler;

typedef struct ElmanSamplerOptions {
  size_t struct_size;
  double temperature; /* 0 takes the likeliest token */
  int64_t top_k;      /* keeps the k likeliest tokens; 0 keeps all */
  double top_p;       /* then keeps the fewest likeliest tokens that hold this share of what is left */
  int64_t seed;       /* the same options and logits give the same tokens */
} ElmanSamplerOptions;
#define ELMAN_SAMPLER_OPTIONS_INIT {sizeof(ElmanSamplerOptions), 1.0, 0, 1.0, 0}

/* On failure, *sampler is null. */
ELMAN_C_API ElmanStatus elman_sampler_create(const ElmanSamplerOptions* options, ElmanSampler** sampler);

ELMAN_C_API void elman_sampler_free(ElmanSampler* sampler);

/* A logit of minus infinity bans its token. NaN and plus infinity are ELMAN_FAILED. */
ELMAN_C_API ElmanStatus elman_sampler_draw(ElmanSampler* sampler, const float* logits, size_t size, int64_t* token);

/* NOLINTEND(modernize-use-using) */
#ifdef __cplusplus
}
#endif

#endif
