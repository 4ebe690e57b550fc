"""Checks Plait's files against the real CNTK: check_files.py SHARED [PART_OF_A_NAME...]

1. CNTK matches the recorded results on models that Plait has loaded and saved again.
2. CNTK computes what Plait does on a network built in Plait for each operation.
3. What CNTK exports from all of those in the legacy format loads in Plait, with the same outputs.
4. What Plait exports in that format has the same outputs in CNTK, wherever CNTK's own export has.
"""

import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import scipy.sparse

import plait as P

HERE = Path(__file__).resolve().parent
catalogue = runpy.run_path(str(HERE.parent / "files" / "catalogue.py"))
shared, parts = Path(sys.argv[1]).resolve(), sys.argv[2:]
recorded, runner = shared / "conformance" / "cntk-models" / "models", shared / "conformance" / "cntk-models" / "run"
oracle, suite = [shared / "oracles" / "oracle", "cntk"], runpy.run_path(str(runner))


def is_wanted(name):
    return not parts or any(part in name for part in parts)


def write_legacy(model, path):
    with suppress(P.UnsupportedError):
        P.debugging.save_as_legacy_model(model, path.with_suffix(".legacy"))


def save_again(folder):
    for path in filter(lambda path: is_wanted(path.name), recorded.iterdir()):
        if path.suffix == ".model":
            P.load_model(path).save(folder / path.name)
        else:
            shutil.copyfile(path, folder / path.name)


def save_built(folder):
    for name in filter(is_wanted, catalogue["PORTABLE"] | catalogue["LOADABLE"]):
        (model, data), path, case = catalogue["build"](name), folder / f"{name}.model", {}
        model.save(path)
        write_legacy(model, path)
        for key, batch in data.items():
            parts = [
                x.toarray() if scipy.sparse.issparse(x) else x for x in (batch if type(batch) is list else [batch])
            ]
            case |= suite["pack"](f"input.{key}", parts if type(batch) is list else parts[0], type(batch) is list)
        for position, (values, lengths) in enumerate(catalogue["evaluate"](model, data)):
            case |= {f"output.{position}": values} | ({f"output.{position}.lengths": lengths} if lengths else {})
        np.savez(path.with_suffix(".npz"), **case)


def stranger_among(outputs, path):
    """The legacy format keeps neither the order of the outputs nor those that feed others, so they go by value."""
    with np.load(path.with_suffix(".npz")) as case:
        wanted = [case[key] for key in case if key.startswith("output.") and not key.endswith(".lengths")]
    for position, output in enumerate(outputs):
        if all(suite["first_difference"]({"output.": values}, {"output.": output}) for values in wanted):
            return f"output {position}, of shape {np.shape(output)}, equals no output of the original"
    return ""


def check_export(path):
    """Why CNTK's export fails in Plait, or None if the export lacks settings and is rightly refused."""
    try:
        model, case = P.load_model(path.with_suffix(".exported")), dict(np.load(path.with_suffix(".npz")))
        data = {x.name: suite["unpack"](case, f"input.{x.name}", x.is_sparse) for x in model.arguments}
        return stranger_among([values for values, _ in catalogue["evaluate"](model, data)], path)
    except P.PlaitError as error:
        return None if "does not record" in str(error) else str(error)


def run_in_cntk(report, kind):
    path = Path(report["path"])
    return report[f"evaluate_{kind}"] or stranger_among(np.load(path.with_suffix(f".{kind}.npz")).values(), path)


def verdicts(report):
    path = Path(report["path"])
    is_comparable = path.parent.name == "models" or path.stem in catalogue["PORTABLE"]
    if path.parent.name == "built":
        yield "built in Plait, run in CNTK", report["load"] or report["compare"] * is_comparable
    if not report["export"] and is_comparable and (failure := check_export(path)) is not None:
        yield "exported by CNTK, run in Plait", failure
    if "evaluate_legacy" in report and is_comparable and not run_in_cntk(report, "exported"):
        yield "exported by Plait, run in CNTK", run_in_cntk(report, "legacy")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / name for name in ("again/models", "original/models", "built")]
        for folder in (folders[0], folders[2]):
            folder.mkdir(parents=True)
        shutil.copytree(recorded, folders[1], ignore=lambda _, names: [x for x in names if not is_wanted(x)])
        folders[1].chmod(0o755)
        save_again(folders[0])
        save_built(folders[2])
        print("saved again by Plait, run in CNTK:", end=" ", flush=True)
        status = subprocess.run([*oracle, runner, "--cases", folders[0].parent, "models/"]).returncode
        command = [*oracle, HERE / "files_in_cntk.py", runner, *folders[1:]]
        results = {}
        for line in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines():
            for check, failure in verdicts(report := json.loads(line)):
                results.setdefault(check, []).append(not failure)
                if failure:
                    print(f"FAIL {Path(report['path']).stem}, {check}: {failure}")
    for check, passes in results.items():
        print(f"{check}: {sum(passes)} of {len(passes)} match")
    return status or not all(map(all, results.values()))


sys.exit(main())
