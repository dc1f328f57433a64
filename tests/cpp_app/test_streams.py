"""`elman.Streams`, which is the runtime through its C API."""

import copy
import gc
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import elman
from elman import StreamStatus
from tests.cpp_app.helpers import RELEASE, ROOT, Gru, outputs_of, relative_error, save, sequence_model

SENSOR, LANGUAGE = RELEASE / "sensor.pt", RELEASE / "language.pt"


@pytest.mark.parametrize("path", [SENSOR, LANGUAGE], ids=["features", "tokens"])
def test_interleaved_streams_equal_the_model(path, device, rng):
    streams = elman.Streams(path, 9, device=device)
    streams.warm_up()
    x = rng.standard_normal((9, 40, 3), np.float32) if path == SENSOR else rng.integers(256, size=(9, 40))
    done, pieces = np.zeros(9, int), [[] for _ in x]
    while done.min() < 40:
        inputs = {i: x[i, done[i] : done[i] + rng.integers(5)] for i in rng.permutation(9)[:6]}
        outputs = streams.advance(inputs)
        assert list(outputs) == list(inputs)
        assert outputs.status == dict.fromkeys(inputs, StreamStatus.OK)
        for i, chunk in inputs.items():
            done[i] += len(chunk)
            pieces[i].append(outputs[i])
    for actual, expected in zip(pieces, outputs_of(elman.load(path), x), strict=True):
        assert relative_error(np.concatenate(actual), expected) < 1e-4


def test_it_describes_the_model_and_takes_its_options(tmp_path):
    streams = elman.Streams(SENSOR, 5, device=torch.device("cpu"), dtype=torch.bfloat16)
    info = streams.info
    assert (len(streams), info.features, info.vocab_size, info.outputs) == (5, 3, 0, 2)
    assert (info.device, info.dtype, info.state_size) == ("cpu", "bfloat16", elman.load(SENSOR).state_size)
    assert streams.advance({0: np.ones((4, 3))})[0].dtype == np.float32

    own = save(tmp_path / "own.pt", Gru(torch.nn.AdaptiveAvgPool1d(8), 2))
    assert elman.Streams(own, 1, "cpu", features=21).info.features == 21

    threads = torch.get_num_threads()
    try:
        elman.Streams(SENSOR, 1, threads=threads + 1)
        assert torch.get_num_threads() == threads + 1
    finally:
        torch.set_num_threads(threads)


def test_any_layout_and_type_of_the_same_numbers_gives_the_same_outputs(rng):
    x = rng.integers(5, size=(4, 3))
    forms = [x, x.tolist(), x.ravel(), np.asfortranarray(x), x.astype(">f8"), x.repeat(2, 0)[::2], torch.tensor(x)]
    expected = outputs_of(elman.load(SENSOR), x[None].astype(np.float32))[0]
    for form in forms:
        assert relative_error(elman.Streams(SENSOR, 1).advance({0: form})[0], expected) < 1e-4

    outputs = elman.Streams(LANGUAGE, 4).advance({0: b"the q", 1: list(b"the q"), 2: [], 3: np.uint8([116])})
    assert [outputs[i].shape for i in range(4)] == [(5, 256), (5, 256), (0, 256), (1, 256)]
    assert chr(outputs[0][-1].argmax()) == chr(outputs[1][-1].argmax()) == "u"


@pytest.mark.parametrize("path", [SENSOR, LANGUAGE], ids=["features", "tokens"])
def test_last_only_gives_the_last_step_and_the_same_state(path, device, rng):
    x = rng.standard_normal((1500, 3), np.float32) if path == SENSOR else rng.integers(256, size=1500)
    inputs = {3: x, 0: x[:0], 1: np.full_like(x[:5], np.nan if path == SENSOR else 256), 2: x[:1]}
    whole, last = (elman.Streams(path, 5, device) for _ in range(2))
    expected, actual = whole.advance(inputs), last.advance(inputs, last_only=True)
    assert actual.status == expected.status
    assert list(actual) == [3, 0, 2]
    for stream in actual:
        np.testing.assert_array_equal(actual[stream], expected[stream][-1:])
        assert last.save(stream) == whole.save(stream)


def test_a_bad_value_refuses_only_its_own_stream(device):
    streams = elman.Streams(SENSOR, 3, device)
    before = streams.save(0)
    outputs = streams.advance({0: [[1, 2, 3], [1, np.nan, 3]], 1: [[1, 2, 3]], 2: [[1e300, 0, 0]]})
    assert outputs.status == {0: StreamStatus.NON_FINITE_INPUT, 1: StreamStatus.OK, 2: StreamStatus.NON_FINITE_INPUT}
    assert (list(outputs), list(outputs.errors)) == ([1], [0, 2])
    with pytest.raises(KeyError, match="stream 0 took no step: a feature is NaN"):
        outputs[0]
    assert streams.save(0) == before != streams.save(1)

    outputs = elman.Streams(LANGUAGE, 3, device).advance({0: [256], 1: [-1], 2: np.uint64([2**64 - 1])})
    assert set(outputs.status.values()) == {StreamStatus.UNKNOWN_TOKEN}


def test_the_statuses_are_those_of_the_header():
    header = (ROOT / "cpp_app" / "include" / "elman" / "c_api.h").read_text()
    assert re.findall(r"ELMAN_STREAM_(\w+) = (\d+)", header) == [(it.name, str(it.value)) for it in StreamStatus]


def test_a_state_moves_between_objects_and_reset_forgets_it():
    first, second = elman.Streams(LANGUAGE, 2), elman.Streams(LANGUAGE, 4)
    fresh = first.save(1)
    first.advance({1: b"the quick brown "})
    second.restore(3, bytearray(first.save(1)))
    np.testing.assert_array_equal(second.advance({3: b"fox"})[3], first.advance({1: b"fox"})[1])
    first.reset(1)
    assert first.save(1) == fresh
    with pytest.raises(RuntimeError, match="of another model"):
        elman.Streams(SENSOR, 1).restore(0, fresh)


def test_a_wrong_call_names_its_cause_and_changes_nothing():
    sensor, language = elman.Streams(SENSOR, 2), elman.Streams(LANGUAGE, 2)
    fresh, step = (sensor.save(0), language.save(0)), np.ones((1, 3))
    for error, words, call in [
        (ValueError, r"stream 1 must be \[steps, 3\], but got \[3, 2\]", lambda: sensor.advance({1: np.ones((3, 2))})),
        (ValueError, r"got \[4\]", lambda: sensor.advance({0: step, 1: np.ones(4)})),
        (TypeError, "real numbers", lambda: sensor.advance({0: step * 1j})),
        (TypeError, "must be a dict", lambda: sensor.advance([step])),
        (ValueError, "between 0 and 1, got 2", lambda: sensor.advance({0: step, 2: step})),
        (ValueError, "stream is out of range", lambda: sensor.reset(2**64)),
        (TypeError, "stream must be an integer", lambda: sensor.advance({0.5: step})),
        (TypeError, "must be integers", lambda: language.advance({0: [1], 1: [1.5]})),
        (ValueError, r"must be \[steps\]", lambda: language.advance({0: [[1]]})),
        (RuntimeError, "not an Elman stream state", lambda: sensor.restore(0, b"")),
        (RuntimeError, "absent.pt", lambda: elman.Streams("absent.pt", 1)),
        (ValueError, "null character", lambda: elman.Streams(f"{SENSOR}\0.old", 1)),
        (ValueError, "streams must be between", lambda: elman.Streams(SENSOR, 0)),
        (ValueError, "device must be", lambda: elman.Streams(SENSOR, 1, "tpu")),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert (sensor.save(0), language.save(0)) == fresh


def test_a_weight_that_is_nan_gives_a_warning(tmp_path):
    model = sequence_model()
    next(model.parameters()).data.view(-1)[0] = torch.nan
    with pytest.warns(UserWarning, match="not finite"):
        streams = elman.Streams(save(tmp_path / "m.pt", model), 1)
    assert streams.advance({0: np.ones((1, 3))}).status[0] != StreamStatus.OK


def test_a_copy_outlives_the_original():
    streams = copy.copy(elman.Streams(LANGUAGE, 1))
    gc.collect()
    assert chr(streams.advance({0: b"the q"})[0][-1].argmax()) == "u"


def test_threads_share_one_object(rng):
    streams, x = elman.Streams(SENSOR, 4), rng.standard_normal((4, 50, 3), np.float32)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda i: np.concatenate([streams.advance({i: step})[i] for step in x[i]]), range(4)))
    assert relative_error(actual, outputs_of(elman.load(SENSOR), x)) < 1e-4


def test_python_runs_during_a_call(monkeypatch):
    """With so long a switch interval, another thread runs only where the GIL is released on purpose."""
    streams, called, inside, seen = elman.Streams(SENSOR, 1, "cpu"), threading.Event(), [], []
    advance = streams._api.elman_streams_advance_features

    def watched(*arguments):
        inside.append(True)
        called.set()
        advance(*arguments)
        inside.clear()

    monkeypatch.setattr(streams._api, "elman_streams_advance_features", watched)
    other = threading.Thread(target=lambda: called.wait() and seen.extend(inside))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        streams.advance({0: np.ones((150_000, 3), np.float32)})
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert seen == [True]
