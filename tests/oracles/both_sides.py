"""Runs a script of cases with the real CNTK and with Plait, and compares their figures.

A check calls `compare`. Its script, which has to suit Python 3.6 too, imports this file and ends with `report`.
"""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np


def report(cases):
    """Run the cases that the command line asks for, and record their figures.

    `cases` maps a name to a function without arguments. That returns a dictionary of numbers, arrays, or lists of them.
    """
    path, parts = Path(sys.argv[1]), sys.argv[2:]
    results = {}
    for name, case in cases.items():
        if parts and not any(part in name for part in parts):
            continue
        try:
            results[name] = {"figures": {key: plain(value) for key, value in case().items()}}
        except Exception:
            results[name] = {"error": traceback.format_exc(limit=-4)}
    path.write_text(json.dumps(results))


def plain(value):
    """The shapes and the numbers in an array, or in a list of arrays of any shapes."""
    arrays = [np.asarray(part, float) for part in (value if isinstance(value, (list, tuple)) else [value])]
    return {"shapes": [array.shape for array in arrays], "numbers": [x for array in arrays for x in array.flat]}


def start(python, folder, script, packages, parts):
    """Install the packages for one Python, and start the script on it."""
    site = folder / "site"
    site.mkdir(parents=True)
    install = ["-m", "pip", "install", "--quiet", "--quiet", "--no-deps", "--no-compile", "--target", site]
    subprocess.run([*python, *install, *packages], check=True)
    # Some libraries keep their settings in the home folder, unless they are told of another.
    environment = dict(os.environ, PYTHONPATH=str(site), KERAS_HOME=str(folder), PYTHONDONTWRITEBYTECODE="1")
    return subprocess.Popen([*python, script, folder / "results.json", *parts], cwd=folder, env=environment)


def difference(wanted, found, tolerance):
    """How Plait's result of a case differs from CNTK's, or nothing."""
    for side, result in (("CNTK", wanted), ("Plait", found)):
        if "error" in result:
            return f"it stops in {side}\n{result['error']}"
    for key, figure in wanted["figures"].items():
        other = found["figures"][key]
        if figure["shapes"] != other["shapes"]:
            return f"{key} has shapes {other['shapes']}, and in CNTK {figure['shapes']}"
        ours, theirs = np.array(other["numbers"]), np.array(figure["numbers"])
        is_close = np.isclose(ours, theirs, rtol=tolerance, atol=tolerance)
        if not is_close.all():
            first = np.argmin(is_close)
            return f"{key}[{first}] is {ours[first]:.7g}, and in CNTK {theirs[first]:.7g}"
    return ""


def compare(script, packages, tolerance=1e-4):
    """Do a check whose command line is SHARED [PART_OF_A_NAME...], and return its exit status.

    `packages` are pip's requirements. They are installed without their dependencies, for each Python by itself.
    """
    shared, parts = Path(sys.argv[1]).resolve(), sys.argv[2:]
    pythons = {"cntk": [shared / "oracles" / "oracle", "cntk"], "plait": [sys.executable]}
    script = Path(script).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        runs = [start(python, Path(scratch, side), script, packages, parts) for side, python in pythons.items()]
        statuses = [run.wait() for run in runs]
        if any(statuses):
            print(f"{script.name} ended with status {statuses[0]} in CNTK, and {statuses[1]} in Plait")
            return 1
        wanted, found = (json.loads(Path(scratch, side, "results.json").read_text()) for side in pythons)
    matches = 0
    for name in wanted:
        failure = difference(wanted[name], found[name], tolerance)
        if failure:
            print(f"FAIL {name}: {failure}")
        else:
            matches += 1
    print(f"{matches} of {len(wanted)} cases match")
    return 0 if wanted and matches == len(wanted) else 1
