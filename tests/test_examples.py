"""The examples run as scripts, outside the checkout, on small jobs."""

import importlib.util
import re
import struct
import sys

import numpy as np
import pytest
from PIL import Image

from support.processes import ROOT, run_python


def last_numbers(name, folder, *arguments):
    output = run_python(ROOT / "examples" / name, *arguments, cwd=folder)
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?(?:e-\d+)?", output.splitlines()[-1])]


def test_g2p_learns_saves_and_pronounces(tmp_path, monkeypatch, capsys):
    spec = importlib.util.spec_from_file_location("g2p", ROOT / "examples" / "g2p.py")
    g2p = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(g2p)
    dictionary = {word: said for word, said in g2p.read_dictionary().items() if len(word) <= 4}
    assert dictionary["read"] == {"R EH D", "R IY D"}
    monkeypatch.setattr(g2p, "read_dictionary", dictionary.copy)
    monkeypatch.setattr(g2p, "SMALL", g2p.SMALL._replace(hidden=64, batch=32))
    monkeypatch.setattr(sys, "argv", ["g2p.py", "--epochs", "2"])
    monkeypatch.chdir(tmp_path)
    g2p.main()
    assert float(re.search(r"WER (\d+\.\d)%\n$", capsys.readouterr().out)[1]) < 60
    assert run_python(spec.origin, "Bat", "tin", cwd=tmp_path).splitlines() == ["bat  B AE T", "tin  T IH N"]


@pytest.mark.parametrize("method", ["lbfgs", "cg"])
def test_the_autoencoder_reconstructs_its_samples(tmp_path, method):
    first, last, _ = last_numbers("autoencoder.py", tmp_path, "--method", method)
    assert first > 1 and last < 1e-4


def test_image_to_image_improves_and_saves_its_pictures(tmp_path):
    _, before, after = last_numbers("image_to_image.py", tmp_path, "--pictures", 328, "--epochs", 3)
    assert after < before / 4
    with Image.open(tmp_path / "denoised.png") as picture:
        assert picture.size == (8 * 34 * 3, 4 * 34 * 3)


def test_the_classifier_tells_bright_tops_from_bright_bottoms(tmp_path):
    labels = np.arange(256, dtype=np.uint8) % 2
    images = np.uint8(255 * np.eye(2)[labels].repeat(32, 1))
    for stem in ("train", "t10k"):
        (tmp_path / f"{stem}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 256, 8, 8) + images.tobytes())
        (tmp_path / f"{stem}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 256) + labels.tobytes())
    assert last_numbers("fashion_mnist.py", tmp_path, "--data", ".") == [256, 100]


def test_a_tuned_schedule_beats_the_constant_one(tmp_path):
    constant, tuned = last_numbers("tune_schedule.py", tmp_path, "--steps", 6, "--rounds", 30)
    assert tuned < 0.8 * constant


def test_the_spiking_network_learns_as_it_does_in_a_python_loop(tmp_path):
    pytest.importorskip("torch")
    _, agreeing, ours, theirs, _ = last_numbers("spiking.py", tmp_path, "--batches", 40)
    assert agreeing >= 2 and ours == pytest.approx(theirs, rel=0.05)
    assert ours < 1.6  # An untrained network's loss is 2.


def tones(text, rng):
    """Each letter is a pitch, at 8,000 samples a second, and a pause follows it."""
    times, pause = np.arange(800) / 8000, np.zeros(480)
    sounds = [0.3 * np.sin(2 * np.pi * 600 * (1 + " abc".index(letter)) * times) for letter in text]
    samples = np.concatenate([pause, *(part for sound in sounds for part in (sound, pause))])
    return samples + rng.normal(0, 0.003, len(samples))


def test_speech_learns_a_language_of_tones_and_transcribes_it_in_chunks(tmp_path):
    pytest.importorskip("kaldi_native_fbank")
    soundfile, rng, lines = pytest.importorskip("soundfile"), np.random.default_rng(0), []
    (chapter := tmp_path / "chapter").mkdir()
    for number in range(80):
        text = " ".join("".join(rng.choice(list("abc"), rng.integers(1, 4))) for _ in range(2))
        soundfile.write(chapter / f"{number}.{'flac' if number % 2 else 'wav'}", tones(text, rng), 8000)
        lines.append(f"{number}: {text}. [tones]" if number % 3 else f"{number}\t{text.upper()}")
    text = "\r\n".join(["; A remark", "", *lines, "missing abc", "0 1234"])
    (chapter / "chapter.trans.txt").write_bytes(text.encode("utf-8-sig"))
    script = ROOT / "examples" / "speech.py"
    output = run_python(script, "train", ".", "--epochs", 12, cwd=tmp_path)
    assert output.startswith("80 recordings; left out 2 ")
    assert float(re.search(r"beam search: CER (\d+\.\d)%", output)[1]) < 5
    soundfile.write(tmp_path / "new.wav", np.tile(tones("abba cca b", rng), (2, 1)).T, 8000)
    assert run_python(script, "transcribe", "new.wav", cwd=tmp_path) == "abba cca b\n"
