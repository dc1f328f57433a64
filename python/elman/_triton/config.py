"""The text of a model's `config.pbtxt`."""

import json
from typing import Any

from elman._runtime.streams import ModelInfo

# Triton makes a new sequence wait when it has no slot for it. With slots to spare, the sequence reaches the backend,
# which refuses it at once. A refused sequence holds its slot until it ends or times out.
SPARE_SLOTS = 16384

# The most requests in one call of the model. Up to this many single steps replay as one CUDA graph.
MAX_BATCH = 1024


def config_text(info: ModelInfo, instances: int, idle_seconds: float, parameters: dict[str, Any]) -> str:
    """`parameters` are the settings that backend.py reads."""
    data_type, dims = ("TYPE_FP32", [-1, info.features]) if info.features else ("TYPE_INT64", [-1])
    place = "kind: KIND_CPU" if info.device == "cpu" else f"kind: KIND_GPU gpus: [{info.device.removeprefix('cuda:')}]"
    lines = [
        'backend: "python"',
        f"max_batch_size: {MAX_BATCH}",
        f'input {{ name: "INPUT" data_type: {data_type} dims: {dims} allow_ragged_batch: true }}',
        f'output {{ name: "OUTPUT" data_type: TYPE_FP32 dims: [-1, {info.outputs}] }}',
        f"instance_group {{ count: {instances} {place} }}",
        "sequence_batching {",
        f"  max_sequence_idle_microseconds: {round(idle_seconds * 1e6)}",
        "  # Keep this well above `streams`, so that a sequence with no stream gets an error and does not wait.",
        f"  oldest {{ max_candidate_sequences: {parameters['streams'] + SPARE_SLOTS} }}",
        "}",
    ]
    for key, value in parameters.items():
        text = value if isinstance(value, str) else json.dumps(value)
        # Protobuf's text format reads a JSON string, provided that other than ASCII is left unescaped.
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(text, ensure_ascii=False)} }} }}')
    return "\n".join(lines) + "\n"
