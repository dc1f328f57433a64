"""Many independent live sequences on one model file."""

import ctypes
import enum
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import c_api


class StreamStatus(enum.IntEnum):
    """What became of one stream in a call. With any status but `OK` it took no step, and its state is what it was."""

    OK = 0
    NON_FINITE_INPUT = 1
    UNKNOWN_TOKEN = 2
    NON_FINITE_STATE = 3
    NON_FINITE_OUTPUT = 4
    NEGATIVE_TIME_STEP = 5


class StreamOutputs(dict[int, NDArray[np.float32]]):
    """The `[steps, outputs]` of each stream that advanced.

    `status` has every stream of the call. `errors` has the cause in words for each stream that was refused, and
    looking such a stream up here raises a KeyError with that cause.
    """

    def __init__(self) -> None:
        super().__init__()
        self.status: dict[int, StreamStatus] = {}
        self.errors: dict[int, str] = {}

    def __missing__(self, stream: int) -> NoReturn:
        raise KeyError(f"stream {stream} took no step: {self.errors[stream]}" if stream in self.errors else stream)


@dataclass(frozen=True)
class ModelInfo:
    features: int  # input values a step; 0 if the model takes tokens
    vocab_size: int  # 0 if the model takes features
    outputs: int  # output values a step
    state_size: int  # float32 values a stream
    device: str
    dtype: str
    fingerprint: str  # names the model in its saved states
    metadata: str  # the file's JSON description, or ""
    why_not_native: str = ""  # why single steps go through the model's own code; "" if they are native


class Streams:
    """The state of streams 0 to `streams - 1` of a `.pt` or `.pt2` file, in the C++ runtime. All start fresh.

    Any thread may call any method. Calls release the GIL, and those on one object take turns. A call that raises
    changes no stream.

    Args:
        device: "cpu", "cuda", "cuda:N", or "auto": the GPU if there is one.
        dtype: "float32", "bfloat16", "float16", or "auto": float32, or what a `.pt2` was compiled for. PyTorch's own
            devices and types serve too. Features and outputs are float32 either way.
        threads: CPU threads within an op. Like `torch.set_num_threads`, it sets them for the whole process.
        features: the input width of a module whose file does not record it.
        cuda_graphs: whether single steps on a GPU that are not native replay as CUDA graphs.
        library: the path of libelman_runtime.so, if not this package's own.
        native_step: false keeps to the model's own code, and saves a packed copy of its weights.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        streams: int,
        device: object = "auto",
        dtype: object = "auto",
        threads: int | None = None,
        *,
        features: int = 0,
        cuda_graphs: bool = True,
        library: str | None = None,
        native_step: bool = True,
    ) -> None:
        if library is None:
            from elman._library import runtime_path

            library = runtime_path()
        self._api = api = c_api.load(library)
        self._size = c_api.integer("streams", streams)
        if threads is not None:
            api.elman_set_threads(c_api.integer("threads", threads))

        model = c_api.Handle()
        options = c_api.ModelOptions(
            ctypes.sizeof(c_api.ModelOptions),
            c_api.text("device", str(device)),
            c_api.text("dtype", str(dtype).removeprefix("torch.")),
            c_api.integer("features", features),
            bool(native_step),
        )
        api.elman_model_load(c_api.text("path", path), options, model)
        model.free_with(api.elman_model_free)
        self.info = self._describe(model)

        self._handle = c_api.Handle()
        graphs = c_api.StreamsOptions(ctypes.sizeof(c_api.StreamsOptions), bool(cuda_graphs))
        api.elman_streams_create(model, self._size, graphs, self._handle)
        self._handle.free_with(api.elman_streams_free)

    def __len__(self) -> int:
        return self._size

    def advance(self, inputs: Mapping[int, ArrayLike | bytes], last_only: bool = False) -> StreamOutputs:
        """Advances any subset of the streams as one batch, each by any number of steps.

        Features are `[steps, features]`, or those values flattened. Tokens are `[steps]` integers, or bytes. A bad
        value, such as NaN, refuses only its own stream: see `StreamOutputs`. With `last_only`, each stream gets its
        last step's outputs alone, as after a prompt.
        """
        result = StreamOutputs()
        if not isinstance(inputs, Mapping):
            raise TypeError(f"inputs must be a dict of each stream's steps, but got {type(inputs).__name__}")
        if not inputs:
            return result
        takes_features = self.info.features > 0
        ids = np.array([c_api.integer("stream", stream) for stream in inputs], np.int64)
        check = self._check_features if takes_features else self._check_tokens
        chunks = [check(stream, chunk) for stream, chunk in inputs.items()]
        steps = np.array([len(chunk) for chunk in chunks], np.int64)
        with np.errstate(over="ignore"):  # a float64 beyond float32 becomes infinite, and so gets its status
            values = np.concatenate(chunks, dtype=np.float32 if takes_features else np.int64, casting="unsafe")
        values = np.ascontiguousarray(values)  # joining transposed arrays gives a transposed one
        rows = np.minimum(steps, 1) if last_only else steps
        outputs = np.empty((rows.sum(), self.info.outputs), np.float32)
        statuses = np.empty(len(ids), np.int32)

        kind = "features" if takes_features else "tokens"
        call = getattr(self._api, f"elman_streams_advance_{kind}{'_last' if last_only else ''}")
        arguments = ids.ctypes, steps.ctypes, values.ctypes, values.size, outputs.ctypes, outputs.size, statuses.ctypes
        call(self._handle, len(ids), *arguments)

        first = 0
        for stream, count, status in zip(ids.tolist(), rows.tolist(), statuses.tolist(), strict=True):
            result.status[stream] = StreamStatus(status)
            if status == StreamStatus.OK:
                # A view would keep the whole batch in memory for as long as the caller keeps one stream's part.
                result[stream] = outputs[first : first + count].copy()
            else:
                result.errors[stream] = self._api.elman_stream_status_text(status).decode()
            first += count
        return result

    def reset(self, stream: int) -> None:
        """Makes a stream fresh, for a new sequence or a new client."""
        self._api.elman_streams_reset(self._handle, c_api.integer("stream", stream))

    def save(self, stream: int) -> bytes:
        """A stream's state. It restores into any stream of the same model, on any device and in any type."""
        stream, size = c_api.integer("stream", stream), ctypes.c_size_t()
        self._api.elman_streams_save(self._handle, stream, None, 0, size)
        saved = ctypes.create_string_buffer(size.value)
        self._api.elman_streams_save(self._handle, stream, saved, len(saved), size)
        return saved.raw

    def restore(self, stream: int, saved: bytes) -> None:
        """Gives a stream the state that `save` returned, here or in another process."""
        saved = memoryview(saved).tobytes()
        self._api.elman_streams_restore(self._handle, c_api.integer("stream", stream), saved, len(saved))

    def warm_up(self) -> None:
        """Pays now for what the first single steps would, above all the capture of every CUDA graph."""
        self._api.elman_streams_warm_up(self._handle)

    def _describe(self, model: c_api.Handle) -> ModelInfo:
        pointer = ctypes.POINTER(c_api.ModelInfo)()
        self._api.elman_model_info(model, pointer)
        info = pointer.contents
        for warning in info.warnings.decode(errors="replace").splitlines():
            warnings.warn(warning, stacklevel=3)
        texts = (
            text.decode() for text in (info.device, info.dtype, info.fingerprint, info.metadata, info.why_not_native)
        )
        return ModelInfo(info.features, info.vocab_size, info.outputs, info.state_size, *texts)

    def _check_features(self, stream: int, chunk: ArrayLike | bytes) -> NDArray[Any]:
        array, width = np.asarray(chunk), self.info.features
        if array.dtype.kind not in "biuf":
            raise TypeError(f"features of stream {stream} must be real numbers, but got {array.dtype}")
        if array.ndim == 1 and array.size % width == 0:
            return array.reshape(-1, width)
        if array.shape[1:] != (width,):
            raise ValueError(f"features of stream {stream} must be [steps, {width}], but got {list(array.shape)}")
        return array

    def _check_tokens(self, stream: int, chunk: ArrayLike | bytes) -> NDArray[Any]:
        array = np.frombuffer(chunk, np.uint8) if isinstance(chunk, bytes) else np.asarray(chunk)
        if array.dtype.kind not in "iu" and array.size > 0:  # NumPy takes an empty list for floats
            raise TypeError(f"tokens of stream {stream} must be integers, but got {array.dtype}")
        if array.ndim != 1:
            raise ValueError(f"tokens of stream {stream} must be [steps], but got {list(array.shape)}")
        return array
