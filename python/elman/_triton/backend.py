"""Runs an Elman model file in Triton's Python backend. A model repository holds a copy of this file, as `model.py`.

Triton's sequence batcher sends all requests of a sequence to one instance, in order, and one at a time. Here each live
sequence has one stream, and each batch of requests is one call of the runtime.
"""

import json
import time
from collections import Counter, OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import triton_python_backend_utils as triton  # type: ignore[import-not-found]
from numpy.typing import NDArray

if TYPE_CHECKING:
    from elman._runtime import c_api
    from elman._runtime.streams import Streams
else:  # the copy beside model.py
    from elman_runtime import c_api
    from elman_runtime.streams import Streams

SequenceId = int | str | bytes


def sequence_id(request: Any) -> SequenceId:
    try:
        return request.correlation_id()
    except UnicodeDecodeError as error:  # over HTTP an id may be any bytes, and an exception would fail the whole batch
        return error.object


class Refusal(Exception):
    """An error for one request alone. `code` names one of TritonError's, which sets the HTTP or gRPC status."""

    def __init__(self, message: str, code: str = "INVALID_ARG") -> None:
        super().__init__(message)
        self.code = code

    def response(self) -> Any:
        return triton.InferenceResponse(error=triton.TritonError(str(self), getattr(triton.TritonError, self.code)))


class Sequences:
    """Which stream each live sequence has. Triton does not say when one times out, so this keeps its own clock."""

    def __init__(self, streams: Streams, idle_seconds: float) -> None:
        self._streams, self._idle_seconds = streams, idle_seconds
        self._free = list(range(len(streams)))
        # Each sequence's stream and time of last use, the longest idle first.
        self._live: OrderedDict[SequenceId, tuple[int, float]] = OrderedDict()

    def start(self, sequence: SequenceId) -> None:
        """Gives a sequence a fresh stream. One that is live starts over."""
        self.end(sequence)
        if not self._free:
            raise Refusal(f"all {len(self._streams)} streams are in use; start the sequence again later", "UNAVAILABLE")
        self._streams.reset(self._free[-1])
        self._live[sequence] = self._free.pop(), time.monotonic()

    def stream_of(self, sequence: SequenceId) -> int:
        if sequence not in self._live:
            raise Refusal(
                f"sequence {sequence!r} has no stream: it was refused one, or was idle for {self._idle_seconds:g} s; "
                "start it again"
            )
        return self._live[sequence][0]

    def touch(self, sequence: SequenceId) -> None:
        if sequence in self._live:
            self._live[sequence] = self._live.pop(sequence)[0], time.monotonic()

    def end(self, sequence: SequenceId) -> None:
        if sequence in self._live:
            self._free.append(self._live.pop(sequence)[0])

    def end_idle(self) -> None:
        deadline = time.monotonic() - self._idle_seconds
        while self._live and next(iter(self._live.values()))[1] < deadline:
            self.end(next(iter(self._live)))


class TritonPythonModel:
    """One instance of the model. Triton looks for this class and its methods by name."""

    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        settings = {key: value["string_value"] for key, value in config["parameters"].items()}
        on_gpu = arguments["model_instance_kind"] == "GPU"
        for path in json.loads(settings["op_libraries"]):
            c_api.load(settings["library"]).elman_load_library(c_api.text("op_libraries", path))
        self._streams = Streams(
            Path(__file__).with_name(settings["file"]),
            int(settings["streams"]),
            f"cuda:{arguments['model_instance_device_id']}" if on_gpu else "cpu",
            settings["dtype"],
            int(settings["threads"]),
            features=int(settings["features"]),
            cuda_graphs=json.loads(settings["cuda_graphs"]),
            library=settings["library"],
        )
        self._streams.warm_up()
        self._max_steps = int(settings["max_steps"])
        idle_seconds = int(config["sequence_batching"]["max_sequence_idle_microseconds"]) / 1e6
        self._sequences = Sequences(self._streams, idle_seconds)

    def execute(self, requests: list[Any]) -> list[Any]:
        self._sequences.end_idle()
        ids = [sequence_id(request) for request in requests]
        counts = Counter(ids)
        responses: list[Any] = [None] * len(requests)
        inputs, places = {}, {}
        for place, (sequence, request) in enumerate(zip(ids, requests, strict=True)):
            try:
                stream, steps = self._admit(sequence, request, counts[sequence])
                inputs[stream], places[stream] = steps, place
            except Refusal as refusal:
                responses[place] = refusal.response()

        for stream, response in self._advance(inputs).items():
            responses[places[stream]] = response

        for sequence, request in zip(ids, requests, strict=True):
            if request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END:
                self._sequences.end(sequence)
            else:
                self._sequences.touch(sequence)
        return responses

    def _admit(self, sequence: SequenceId, request: Any, requests_with_its_id: int) -> tuple[int, NDArray[Any]]:
        """A request's stream and steps. Triton has checked the input's type, and the width of a step."""
        if requests_with_its_id > 1:
            # Triton lets a new sequence overtake an ending one of the same id, and their requests look alike.
            self._sequences.end(sequence)
            raise Refusal(f"two sequences have the id {sequence!r}; reuse an id only after its last response has come")
        if request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
            self._sequences.start(sequence)
        stream = self._sequences.stream_of(sequence)
        batch = triton.get_input_tensor_by_name(request, "INPUT").as_numpy()
        if batch.ndim != (3 if self._streams.info.features else 2):  # Triton lets a first size of 0 pass, and drops it
            raise Refusal("INPUT's first size must be 1")
        steps = batch[0]
        if len(steps) > self._max_steps:
            raise Refusal(f"a request may bring {self._max_steps} steps, but this has {len(steps)}; send it in pieces")
        return stream, steps

    def _advance(self, inputs: dict[int, NDArray[Any]]) -> dict[int, Any]:
        """The response for each stream."""
        try:
            outputs = self._streams.advance(inputs)
        except (MemoryError, RuntimeError) as error:
            if len(inputs) == 1:
                return {stream: Refusal(str(error), "INTERNAL").response() for stream in inputs}
            # No stream has moved. Each now goes alone, so that only the one at fault gets the error.
            return {stream: self._advance({stream: steps})[stream] for stream, steps in inputs.items()}
        responses = {stream: Refusal(f"no step was taken: {why}").response() for stream, why in outputs.errors.items()}
        for stream, values in outputs.items():
            responses[stream] = triton.InferenceResponse([triton.Tensor("OUTPUT", values[None])])
        return responses
