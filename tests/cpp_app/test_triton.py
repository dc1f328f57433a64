"""Model repositories, and the real Triton Inference Server on them, driven by tritonclient."""

import importlib
import json
import os
import queue
import re
import shutil
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from benchmarks import triton_server
from benchmarks.triton_server import add_model, inputs_of, serving
from tests.cpp_app.helpers import RELEASE, outputs_of, relative_error, resident_kilobytes, save

SENSOR, LANGUAGE = RELEASE / "sensor.pt", RELEASE / "language.pt"
IDLE_SECONDS = 2  # of the model "language"


class Total(nn.Module):
    """The running total of its inputs. It throws on a value above 1000."""

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if bool((x > 1000).any()):
            raise ValueError("too loud")
        y = x.cumsum(1) if state is None else x.cumsum(1) + state[:, None]
        return y, y[:, -1]


class Client:
    """One connection, to one model."""

    def __init__(self, server, model, protocol="grpc"):
        self.model, self.protocol = model, importlib.import_module(f"tritonclient.{protocol}")
        self.connection = self.protocol.InferenceServerClient(getattr(server, protocol))

    def __call__(self, sequence, steps, start=False, end=False):
        flags = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
        return self.connection.infer(self.model, inputs_of(self.protocol, steps), **flags).as_numpy("OUTPUT")[0]

    def fails(self, *arguments, **flags):
        with pytest.raises(self.protocol.InferenceServerException) as error:
            self(*arguments, **flags)
        return str(error.value)

    def together(self, requests):
        """Sends `(sequence, steps, start, end)` over gRPC without waiting, and returns the outputs or errors."""
        results, left = [None] * len(requests), threading.Semaphore(0)
        for i, (sequence, steps, start, end) in enumerate(requests):

            def receive(result, error, i=i):
                results[i] = str(error) if error else result.as_numpy("OUTPUT")[0]
                left.release()

            flags = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
            self.connection.async_infer(self.model, inputs_of(self.protocol, steps), receive, **flags)
        for _ in requests:
            left.acquire()
        return results


def column(*values):
    return np.float32(values)[:, None]


def need_triton():
    if not triton_server.PROGRAM.exists():
        pytest.skip(triton_server.MISSING)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need_triton()
    folder = tmp_path_factory.mktemp("triton")
    repository = folder / "written"
    add_model(repository, SENSOR, "--streams", 110, "--instances", 2)  # on the GPU, if there is one
    add_model(repository, LANGUAGE, "--streams", 400, "--idle-seconds", IDLE_SECONDS, "--device", "cpu")
    total = save(folder / "total.pt", Total())
    add_model(repository, total, "--streams", 3, "--max-steps", 4, "--features", 1, "--device", "cpu")
    # Its batches wait to be full, so that a test can choose what shares one.
    add_model(repository, total, "--name", "pairs", "--features", 1, "--device", "cpu")
    config = repository / "pairs" / "config.pbtxt"
    waiting = "oldest { preferred_batch_size: [2] max_queue_delay_microseconds: 60000000"
    config.write_text(config.read_text().replace("oldest {", waiting))
    # With an arena for each of Triton's threads, malloc slowly gains free memory that would pass for a leak.
    with (
        mock.patch.dict(os.environ, MALLOC_ARENA_MAX="1"),
        serving(repository.rename(folder / "moved; with a space")) as running,
    ):
        yield running


def test_200_concurrent_sequences_equal_solo_runs_while_some_vanish_and_some_send_nan(server, rng):
    x = rng.standard_normal((200, 30, 3), np.float32)
    all_live = threading.Barrier(200, timeout=120)

    def run(i):
        client, sequence = Client(server, "sensor", "http" if i % 4 == 0 else "grpc"), f"caller {i}" if i % 3 else i + 1
        cuts = np.sort(np.random.default_rng(i).choice(np.arange(1, 30), 7, replace=False))
        pieces = []
        with client.connection:
            for n, chunk in enumerate(np.split(x[i], cuts)):
                if i % 5 == 1 and n == 1 + i % 7:
                    assert "a feature is NaN" in client.fails(sequence, np.concatenate([chunk, chunk[:1] * np.nan]))
                if i % 10 == 3 and n == 1 + i % 7:  # it leaves with a request under way
                    inputs = inputs_of(client.protocol, chunk)
                    client.connection.async_infer("sensor", inputs, lambda result, error: None, sequence_id=sequence)
                    break
                pieces.append(client(sequence, chunk, start=n == 0, end=n == 7))
                if n == 0:
                    all_live.wait()
        return np.concatenate(pieces)

    with ThreadPoolExecutor(200) as pool:
        results = list(pool.map(run, range(200)))
    assert [len(result) == 30 for result in results] == [i % 10 != 3 for i in range(200)]
    model = elman.load(SENSOR)
    for sequence, result in zip(x, results, strict=True):
        assert relative_error(result, outputs_of(model, sequence[None])[0, : len(result)]) < 1e-4

    with urllib.request.urlopen(f"http://{server.metrics}/metrics") as page:
        counts = dict(re.findall(r'nv_inference_(count|exec_count){model="sensor".*} (\d+)', page.read().decode()))
    assert int(counts["exec_count"]) < int(counts["count"]), "requests were never batched"

    # Those who vanished come back with the same ids, and start afresh.
    client = Client(server, "sensor")
    for i in range(3, 200, 10):
        again = client(f"caller {i}" if i % 3 else i + 1, x[i, :1], start=True, end=True)
        assert relative_error(again, results[i][:1]) < 1e-4


def test_a_full_table_refuses_only_the_newcomer(server):
    client = Client(server, "total")
    for sequence in (1, 2, 3):
        assert client(sequence, column(sequence), start=True).item() == sequence
    assert re.search("UNAVAILABLE.*all 3 streams are in use", client.fails(4, column(4), start=True))
    assert "[503] all 3 streams" in Client(server, "total", "http").fails(5, column(5), start=True, end=True)
    assert client(2, column(7), start=True).item() == 7  # starting over takes no second stream
    assert client(1, column(), end=True).shape == (0, 1)
    assert "has no stream" in client.fails(4, column(4))
    assert client(4, column(4), start=True).item() == 4
    assert [client(sequence, column(10), end=True).item() for sequence in (2, 3, 4)] == [17, 13, 14]


def test_a_bad_request_takes_no_step_and_its_sequence_goes_on(server):
    client = Client(server, "total")
    assert "NaN" in client.fails(1, column(1, np.nan), start=True)
    assert client(1, column(1, 2)).tolist() == [[1], [3]]
    assert "may bring 4 steps, but this has 5" in client.fails(1, column(1, 1, 1, 1, 1))
    assert "unexpected shape" in client.fails(1, np.ones((1, 2), np.float32))
    (no_batch,) = inputs_of(client.protocol, column(1))
    with pytest.raises(client.protocol.InferenceServerException, match="first size must be 1"):
        client.connection.infer("total", [no_batch.set_shape([0, 1, 1])], sequence_id=1)
    assert "INT64" in client.fails(1, np.ones((1, 1), np.int64))
    assert "overflowed" in client.fails(1, column(-3e38, -3e38))
    assert client(1, column(4)).item() == 7
    assert "NaN" in client.fails(1, column(np.nan), end=True)
    ended = client.together([(sequence, column(1), True, False) for sequence in (11, 12, 13)])  # it freed its stream
    assert ended == client.together([(sequence, column(0), False, True) for sequence in (11, 12, 13)]) == [1, 1, 1]


def test_an_id_need_not_be_utf8(server):
    body = b"""{"parameters": {"sequence_id": "\xff\xfe", "sequence_start": true, "sequence_end": true},
                "inputs": [{"name": "INPUT", "datatype": "FP32", "shape": [1, 2, 1], "data": [1, 2]}]}"""
    with urllib.request.urlopen(f"http://{server.http}/v2/models/total/infer", body) as response:
        assert json.load(response)["outputs"][0]["data"] == [1, 3]


def test_an_input_that_makes_the_model_throw_harms_no_other_in_its_batch(server):
    client = Client(server, "pairs")
    assert client.together([(1, column(1), True, False), (2, column(2), True, False)]) == [1, 2]
    loud, quiet = client.together([(1, column(5000), False, False), (2, column(2), False, False)])
    assert "too loud" in loud
    assert quiet == 4
    assert client.together([(1, column(1), False, True), (2, column(2), False, True)]) == [2, 6]


def test_two_sequences_of_one_id_in_a_batch_are_refused(server):
    client, errors = Client(server, "pairs"), queue.SimpleQueue()
    client.connection.start_stream(lambda result, error: errors.put(str(error)))
    for start in (True, False, True, False):  # the second start overtakes the first end
        flags = {"sequence_id": 9, "sequence_start": start, "sequence_end": not start}
        client.connection.async_stream_infer("pairs", inputs_of(client.protocol, column(1)), **flags)
    for _ in range(4):
        assert "two sequences have the id 9" in errors.get()
    client.connection.close()


def server_megabytes(server):
    """Of Triton's own process, and of the instances' processes, each with the shared memory between them."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{server.pid}/task").glob("*/children")).split()
    assert children
    own, *instances = (resident_kilobytes(pid, "/dev/shm") / 1024 for pid in [server.pid, *children])
    return np.array([own, sum(instances)])


def test_abandoned_sequences_free_their_streams_and_memory_stays_flat_over_10000(server):
    client, text = Client(server, "language"), np.int64(list(b"the q"))
    expected = outputs_of(elman.load(LANGUAGE), text[None])[0]

    def run(sequences):
        """A hundred at a time, of which five never end. Were those kept, the table of 400 would overflow."""
        for first in sequences[::100]:
            heads = client.together([(first + i, text[:3], True, False) for i in range(100)])
            tails = client.together([(first + i, text[3:], False, True) for i in range(95)])
            np.testing.assert_allclose(heads, [expected[:3]] * 100, atol=1e-4)  # and no old state shows
            np.testing.assert_allclose(tails, [expected[3:]] * 95, atol=1e-4)
        time.sleep(IDLE_SECONDS + 0.2)
        return server_megabytes(server)

    # Triton's pool of gRPC requests grows to the most that were ever in flight, so bring it to a peak beforehand.
    client.together([(10**6 + i % 100, text, i < 100, i >= 900) for i in range(1000)])
    warm = run(range(1, 2001))
    run(range(2001, 7001))
    triton_growth, backend_growth = run(range(7001, 12001)) - warm
    assert backend_growth < 2
    assert triton_growth + backend_growth < 4
    assert re.search("START flag|has no stream", client.fails(12000, text))


def test_a_repository_holds_its_settings_as_text(tmp_path, monkeypatch):
    need_triton()
    from google.protobuf import text_format
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    library = str(tmp_path / 'a "b" \\n\n} é 😀 $(c)' / "libelman_runtime.so")
    monkeypatch.setattr("elman._triton.command.runtime_path", lambda: library)
    add_model(tmp_path, LANGUAGE, "--device", "cpu", "--dtype", "bfloat16", "--no-cuda-graphs", "--threads", 3)
    config = text_format.Parse((tmp_path / "language" / "config.pbtxt").read_text(), ModelConfig())
    settings = {key: value.string_value for key, value in config.parameters.items()}
    assert (settings["library"], settings["dtype"], settings["threads"]) == (library, "bfloat16", "3")
    assert json.loads(settings["cuda_graphs"]) is False


class Backwards(nn.Module):
    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return x.flip(1), torch.zeros_like(x[:, 0])


def test_the_command_refuses_what_triton_could_not_serve_and_writes_nothing(tmp_path):
    repository = tmp_path / "models"
    for error, words, model, *flags in [
        (ValueError, "cannot name a model", SENSOR, "--name", "a; touch b"),
        (ValueError, "cannot name a model", SENSOR, "--name", "../up"),
        (ValueError, "give --name", shutil.copy(SENSOR, tmp_path / "my model.pt")),
        (ValueError, "--streams must be between 1", SENSOR, "--streams", 0),
        (ValueError, "--idle-seconds must be between", SENSOR, "--idle-seconds", "nan"),
        (ValueError, "dtype", SENSOR, "--dtype", "int4"),
        (RuntimeError, "absent.pt", "absent.pt"),
        (RuntimeError, "not a model file", save(tmp_path / "text.pt", b"words")),
        (RuntimeError, "cannot be streamed", save(tmp_path / "ahead.pt", Backwards()), "--features", 1),
        (RuntimeError, "not a shared library", SENSOR, "--load-library", SENSOR),
    ]:
        with pytest.raises(error, match=words):
            add_model(repository, model, *flags)
    assert not repository.exists()

    add_model(repository, SENSOR)
    with pytest.raises(FileExistsError, match="exists already"):
        add_model(repository, LANGUAGE, "--name", "sensor")
    assert [path.name for path in repository.iterdir()] == ["sensor"]
    assert (repository / "sensor" / "1" / "model.pt").read_bytes() == SENSOR.read_bytes()
