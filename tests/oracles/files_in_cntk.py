"""The half of check_files.py that runs in CNTK 2.7, under Python 3.6: files_in_cntk.py RUNNER FOLDER...

For each NAME.model with a NAME.npz, it prints a line of JSON that says what became of these steps:
load the model, compare it with NAME.npz, export NAME.exported, and evaluate that and Plait's NAME.legacy.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import numpy as np

import cntk as C

runner = runpy.run_path(sys.argv[1])


def load(path):
    C.load_model(str(path))


def compare(path):
    return runner["check_here"](path.with_suffix(".npz"))


def export(path):
    C.debugging.save_as_legacy_model(C.load_model(str(path)), str(path.with_suffix(".exported")))


def evaluate(path, suffix):
    model, case = C.load_model(str(path.with_suffix(suffix))), np.load(str(path.with_suffix(".npz")))
    data = {x: runner["unpack"](case, "input." + x.name, x.is_sparse) for x in model.arguments}
    values = model.forward(data, model.outputs)[1]
    arrays = [np.concatenate(list(values[y])) if len(y.dynamic_axes) > 1 else values[y] for y in model.outputs]
    np.savez(str(path.with_suffix(suffix + ".npz")), *arrays)


def evaluate_exported(path):
    evaluate(path, ".exported")


def evaluate_legacy(path):
    evaluate(path, ".legacy")


def attempt(step, path):
    """Why a step fails, or the empty string. It has its own process, because CNTK may crash."""
    reader, writer = os.pipe()
    if not os.fork():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            failure = step(path) or ""
        except Exception as error:
            failure = str(error).strip().split("\n")[0][-300:] or repr(error)
        os.write(writer, failure.encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        failure = pipe.read()
    return "CNTK crashed" if os.wait()[1] else failure


for folder in sys.argv[2:]:
    for path in sorted(Path(folder).glob("*.model")):
        if path.with_suffix(".npz").exists():
            steps = [load, compare, export] + [evaluate_exported, evaluate_legacy] * path.with_suffix(
                ".legacy"
            ).exists()
            print(json.dumps(dict({step.__name__: attempt(step, path) for step in steps}, path=str(path))), flush=True)
