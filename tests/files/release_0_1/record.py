"""Records the archives in this folder with release 0.1, which is commit adcb6de. No later code may write them.

From the repository's root, with RELEASE the absolute path of an empty folder:

    git archive adcb6de src | tar -x -C RELEASE
    PYTHONPATH=RELEASE/src:tests python -m files.release_0_1.record

Each archive holds the files as the release wrote them, and `results.json`: what it computed from them.
"""

import gzip
import io
import json
import os
import tarfile
import tempfile
from pathlib import Path

from files.release_0_1 import replay
from files.release_0_1.networks import EXPORTED, MODELS, Inputs

import plait as P
from plait.formats.codes import Op
from plait.formats.dictionary import decode
from plait.formats.records import from_dictionary
from plait.ops.exact import EXACT_FUNCTIONS


def saved(name, folder, **options):
    """The file of a network, the labels of its outputs, and its data."""
    inputs = Inputs()
    made = MODELS[name](inputs)
    if isinstance(made, bytes):
        return made, None, inputs.data
    model, labels = (P.combine(list(made.values())), list(made)) if isinstance(made, dict) else (made, None)
    model.save(folder / name, **options)
    return (folder / name).read_bytes(), labels, inputs.data


def results_of(model, labels, inputs):
    labels = labels or [y.name or "output" for y in model.outputs]
    results = []
    for position, (label, value) in enumerate(zip(labels, replay.outputs(model, inputs), strict=True)):
        y = model.outputs[position]
        keys = [key for key, x in replay.leaves(P.combine(y)).items() if x.needs_gradient and y.needs_gradient]
        found = replay.gradients(model, inputs, position, keys) if keys else {}
        gradients = {key: replay.to_json(gradient) for key, gradient in found.items()}
        results.append({"label": label, "value": replay.to_json(value), "gradients": gradients})
    return {"inputs": inputs, "outputs": results}


def record_models(names, folder, format, dynamic):
    files, results = {}, {}
    for name in names:
        files[name], labels, inputs = saved(name, folder, format=format, dynamic=dynamic)
        results[name] = results_of(P.load_model(files[name], format=format), labels, inputs)
    return files, results


def record_checkpoints(folder):
    files, results = {}, {}
    for name in (f"{learner}-{rate}" for learner in replay.LEARNERS for rate in replay.RATES):
        run = replay.Training(name)
        before = run.train(range(3))
        run.trainer.save_checkpoint(folder / name, {"step": 3})
        files |= {file: (folder / file).read_bytes() for file in (name, f"{name}.ckp")}
        results[name] = {"saved": before, "two steps later": run.train(range(3, 5))}
    return files, results


def check_coverage(files):
    calls = [call for data in files.values() for call in from_dictionary(decode(data)).calls.values()]

    def settings(op, key):
        return {call.attributes[key] for call in calls if call.op is op}

    assert {call.op for call in calls} >= {op for op in Op if op >= 1000}
    assert settings(Op.Exact, "function") == set(EXACT_FUNCTIONS)
    assert settings(Op.Retime, "holds") == {False, True}
    for op in Op.Pullback, Op.Pushforward:
        assert settings(op, "sources") == settings(op, "results") == {1, 2}
    words = {word for call in calls for formula in call.attributes.get("formulas", ()) for word in formula.split()}
    assert words >= {"+", "*", "/", "^", "0.#", "0.0", "1.0", "-2"}


def write_archive(kind, files, results):
    files = files | {"results.json": json.dumps(results).encode()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    (replay.FOLDER / f"{kind}.tar.gz").write_bytes(gzip.compress(buffer.getvalue(), mtime=0))


def main():
    assert P.__version__ == "0.1.0" and not Path(P.__file__).is_relative_to(Path.cwd()), "this is not the release"
    os.environ["PLAIT_BACKEND"] = "reference"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files, results = record_models(MODELS, folder, P.ModelFormat.CNTKv2, dynamic=False)
        check_coverage(files)
        write_archive("models", files, results)
        write_archive("onnx", *record_models(EXPORTED, folder, P.ModelFormat.ONNX, dynamic=True))
        write_archive("checkpoints", *record_checkpoints(folder))


if __name__ == "__main__":
    main()
