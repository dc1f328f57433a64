"""The pages on serving and on Silero VAD, followed as a reader would."""

import importlib.util
import json
import os
import re
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import torch

import elman
from benchmarks import triton_server
from tests.cpp_app.helpers import ROOT, outputs_of
from tests.python.helpers import run, snippets
from tests.python.test_accelerate import vowels_between_silences


@pytest.fixture(scope="module")
def shell(prefix):
    """Runs a snippet in a folder, with this Python, and with a C compiler that takes nothing but clean C99."""
    variables = {
        "ELMAN": str(prefix),
        "CUDA_VISIBLE_DEVICES": "",  # on a GPU, an LSTM rounds to TF32
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "python"),
    }
    strict = 'cc() { command cc -Wall -Wextra -pedantic -Werror "$@"; }\n'
    return lambda text, folder: run("bash", "-ec", strict + text, cwd=folder, env=os.environ | variables).stdout


def test_the_page_on_serving(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new, build, write_repository, _install_and_start, curl = snippets("serving.md", "sh")
    streams, client = snippets("serving.md", "python")
    shell(new, tmp_path)
    exec(streams, {})
    model = elman.load("sensor.pt")

    (tmp_path / "main.c").write_text(*snippets("serving.md", "c"))
    printed = shell(build, tmp_path).removeprefix("stream 12 is ok:").split()
    np.testing.assert_allclose(np.float32(printed), outputs_of(model, [[[7.0, 8, 9]]])[0, 0], atol=1e-5)

    if not triton_server.PROGRAM.exists():
        pytest.skip(triton_server.MISSING)
    shell(write_repository, tmp_path)
    with triton_server.serving(tmp_path / "models") as server:
        exec(client.replace("127.0.0.1:8001", server.grpc), names := {})
        response = json.loads(shell(curl.replace("127.0.0.1:8000", server.http), tmp_path))
    expected = outputs_of(model, torch.ones(1, 15, 3))[:, 10:]
    np.testing.assert_allclose(names["result"].as_numpy("OUTPUT"), expected, atol=1e-5)
    np.testing.assert_allclose(response["outputs"][0]["data"], outputs_of(model, [[[1.0, 2, 3]]])[0, 0], atol=1e-5)


@pytest.fixture(scope="module")
def silero(tmp_path_factory):
    """The folder in which the page's Python has run, and so has written silero.pt."""
    if importlib.util.find_spec("silero_vad") is None:
        pytest.skip("needs the package silero-vad")
    folder, threads = tmp_path_factory.mktemp("silero"), torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec("\n".join(snippets("silero.md", "python")), {"__name__": "page"})
    torch.set_num_threads(threads)  # importing silero_vad sets them to 1
    return folder


def test_the_c_program_prints_the_speech_that_silero_finds(silero, shell):
    from silero_vad import VADIterator, load_silero_vad

    torch.manual_seed(0)
    voice, pause = vowels_between_silences(), torch.zeros(16000)
    samples = (32768 * torch.cat([pause, voice, pause, voice, pause])).clamp(-32768, 32767).short()
    with wave.open(str(silero / "talk.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.numpy().tobytes())
    iterator = VADIterator(load_silero_vad(), speech_pad_ms=0)
    events = filter(None, map(iterator, (samples / 32768).split(512)[:-1]))
    expected = [f"{position / 16000:.3f}" for event in events for position in event.values()]
    assert len(expected) >= 4

    (silero / "examples").symlink_to(ROOT / "examples")
    _download, build_and_run = snippets("silero.md", "sh")
    assert re.findall(r"[\d.]+", shell(build_and_run, silero)) == expected
    source = (ROOT / "examples" / "silero" / "speech.c").read_text()
    assert all(line in source for line in snippets("silero.md", "c")[0].splitlines())

    whole = (silero / "talk.wav").read_bytes()
    stereo = whole[:22] + b"\2" + whole[23:]
    for content, words in [(b"", "not a WAV file"), (whole[:30], "ends before"), (stereo, "must be 16 kHz, mono")]:
        (silero / "bad.wav").write_bytes(content)
        result = run("./speech", "silero.pt", "bad.wav", cwd=silero, check=False)
        assert (result.returncode, words in result.stderr) == (1, True)


def test_1000_interleaved_streams_equal_silero(silero, device, rng):
    from silero_vad import load_silero_vad

    # Each caller has a stretch of the voice, at a loudness and in noise of its own.
    torch.manual_seed(0)
    frames, voice = 20, vowels_between_silences()
    stretches = voice.unfold(0, frames * 512, 1)[rng.integers(len(voice) - frames * 512, size=1000)]
    audio = stretches * torch.rand(1000, 1) + 0.01 * torch.rand(1000, 1) * torch.randn_like(stretches)
    original = load_silero_vad()
    with torch.no_grad():
        expected = torch.cat([original(frame, 16000) for frame in audio.split(512, 1)], 1).numpy()
    assert min((expected < 0.1).mean(), (expected > 0.9).mean()) > 0.05

    streams, audio = elman.Streams(silero / "silero.pt", 1000, device), audio.view(1000, frames, 512).numpy()
    actual, done = np.full_like(expected, np.nan), np.zeros(1000, int)
    while done.min() < frames:
        ready = rng.permutation(1000)[:700].tolist()
        for i, values in streams.advance({i: audio[i, done[i] : done[i] + rng.integers(4)] for i in ready}).items():
            actual[i, done[i] : done[i] + len(values)] = values[:, 0]
            done[i] += len(values)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
