"""Convert the recorded CNTK and Kaldi models to ONNX, check the files, and run them in ONNX Runtime.

    python .ci/check_onnx.py SHARED [NAME...]

A CNTK model must give what CNTK recorded, and a Kaldi model what Plait gives at several lengths, to 1e-3.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner

import plait
from plait import kaldi
from plait._src.cli import main
from plait._src.formats.onnx.running import Runner

TOLERANCE = 1e-3


def convert(source, target, *options):
    result = CliRunner().invoke(main, ["convert", str(source), str(target), *options], catch_exceptions=False)
    assert result.exit_code == 0 and "largest difference" in result.output, result.output
    onnx.checker.check_model(target, full_check=True)


def assert_close(found, expected):
    for got, want in zip(*(x if isinstance(expected, list) else [x] for x in (found, expected)), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE * np.abs(np.nan_to_num(want)).max(initial=1))
        assert got.shape == want.shape, (got.shape, want.shape)


def check_cntk(source, target):
    convert(source, target)
    model, case = plait.load_model(source), np.load(source.with_suffix(".npz"))

    def recorded(key):
        return np.split(case[key], case[f"{key}.lengths"].cumsum()[:-1]) if f"{key}.lengths" in case else case[key]

    outputs = Runner(target, model)({x: recorded(f"input.{x.name}") for x in model.arguments}, padding=np.nan)
    for n, found in enumerate(outputs):
        assert_close(found, recorded(f"output.{n}"))


def check_kaldi(source, target):
    network, rng = kaldi.load(source), np.random.default_rng(0)
    for factor in (1, 3):
        convert(source, target, f"--frame-subsampling-factor={factor}")
        model = network.as_function(frame_subsampling_factor=factor)
        utterances = [rng.normal(size=(n, network.inputs["input"])).astype(np.float32) for n in (61, 29, 100, 2)]
        ivectors = rng.normal(size=(len(utterances), network.inputs.get("ivector", 0))).astype(np.float32)
        data = {x: utterances if x.name == "input" else ivectors for x in model.arguments}
        (found,) = Runner(target, model)(data, padding=np.nan)
        assert_close(found, list(model.eval(data)))


def check_all(shared, *words):
    conformance, failures = Path(shared) / "conformance", 0
    models = [path.with_suffix(".model") for path in sorted(conformance.glob("cntk-models/models/*.npz"))]
    cases = [(check_cntk, path) for path in models]
    for case in sorted(conformance.glob("kaldi/cases/compute-*/case.json")):
        cases.append((check_kaldi, case.with_name(json.loads(case.read_text())["model"])))
    cases = [(check, path) for check, path in cases if not words or any(word in str(path) for word in words)]
    with tempfile.TemporaryDirectory() as folder:
        for check, path in cases:
            try:
                check(path, Path(folder) / "model.onnx")
            except Exception as error:
                failures += 1
                print(f"{path.relative_to(conformance)}: {type(error).__name__}: {error}")
    print(f"{len(cases) - failures} of {len(cases)} models agree in ONNX Runtime")
    return int(failures > 0 or not cases)


if __name__ == "__main__":
    sys.exit(check_all(*sys.argv[1:]))
