/* Prints where a WAV file has speech: `speech silero.pt talk.wav`. docs/silero.md says how to make the model. */

#include <elman/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kRate = 16000, kFrame = 512, kShortestSilence = kRate / 10 }; /* in samples */

static void fail(const char* cause) {
  fprintf(stderr, "speech: %s\n", cause);
  exit(1);
}

static void check(ElmanStatus status) {
  if (status != ELMAN_OK) {
    fail(elman_last_error());
  }
}

static uint32_t little_endian(const unsigned char* bytes, int size) {
  return size == 0 ? 0 : bytes[0] | little_endian(bytes + 1, size - 1) << 8;
}

/* Reads the file up to its first sample, and returns the number of samples. */
static uint32_t read_wav_header(FILE* file) {
  unsigned char bytes[16];
  int usable = 0;
  if (fread(bytes, 1, 12, file) != 12 || memcmp(bytes, "RIFF", 4) != 0 || memcmp(bytes + 8, "WAVE", 4) != 0) {
    fail("not a WAV file");
  }
  while (fread(bytes, 1, 8, file) == 8) { /* each chunk has a name and a size, and is padded to an even length */
    const uint32_t size = little_endian(bytes + 4, 4);
    long rest = (long)size + size % 2;
    if (memcmp(bytes, "data", 4) == 0) {
      if (!usable) {
        fail("the WAV file must be 16 kHz, mono, 16-bit PCM");
      }
      return size / 2;
    }
    if (memcmp(bytes, "fmt ", 4) == 0 && size >= 16 && fread(bytes, 1, 16, file) == 16) {
      usable = little_endian(bytes, 2) == 1 && little_endian(bytes + 2, 2) == 1 &&
               little_endian(bytes + 4, 4) == kRate && little_endian(bytes + 14, 2) == 16;
      rest -= 16;
    }
    fseek(file, rest, SEEK_CUR);
  }
  fail("the WAV file ends before its samples");
  return 0;
}

/* Reads up to a frame of the `left` samples, padded with silence, and returns how many there were. */
static size_t read_frame(FILE* file, long left, float* frame) {
  unsigned char bytes[2 * kFrame] = {0};
  const size_t count = fread(bytes, 2, left < kFrame ? left : kFrame, file);
  for (int i = 0; i < kFrame; ++i) {
    frame[i] = (int16_t)little_endian(bytes + 2 * i, 2) / 32768.0f;
  }
  return count;
}

/* Gives stream 0 one step, which is a frame, and returns the probability that it is speech. */
static float speech_probability(ElmanStreams* streams, const float* frame) {
  const int64_t id = 0, steps = 1;
  float probability;
  ElmanStreamStatus status;
  check(elman_streams_advance_features(streams, 1, &id, &steps, frame, kFrame, &probability, 1, &status));
  if (status != ELMAN_STREAM_OK) {
    fail(elman_stream_status_text(status));
  }
  return probability;
}

static void print_speech(long start, long end) { printf("%.3f to %.3f s\n", 1.0 * start / kRate, 1.0 * end / kRate); }

int main(int argc, char** argv) {
  if (argc != 3) {
    fail("usage: speech MODEL WAV");
  }
  FILE* file = fopen(argv[2], "rb");
  if (file == NULL) {
    perror(argv[2]);
    return 1;
  }
  const long samples = read_wav_header(file);

  ElmanModel* model;
  ElmanStreams* streams;
  check(elman_set_threads(1));
  check(elman_model_load(argv[1], NULL, &model));
  check(elman_streams_create(model, 1, NULL, &streams));

  /* Silero's own rule: speech starts at a probability of 0.5, and ends once it has been below 0.35 for a while. */
  long now = 0, start = -1, silence = -1;
  float frame[kFrame];
  for (size_t count; (count = read_frame(file, samples - now, frame)) > 0; now += count) {
    const float probability = speech_probability(streams, frame);
    if (probability >= 0.5f) {
      start = start < 0 ? now : start;
      silence = -1;
    } else if (probability < 0.35f && start >= 0) {
      silence = silence < 0 ? now : silence;
      if (now - silence >= kShortestSilence) {
        print_speech(start, silence);
        start = silence = -1;
      }
    }
  }
  if (start >= 0) {
    print_speech(start, now);
  }

  elman_streams_free(streams);
  elman_model_free(model);
  fclose(file);
  return 0;
}
