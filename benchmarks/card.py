"""Check Plait on an NVIDIA card, and write one report that you can send.

The checks of results run side by side, cheapest first. The timings follow one at a time, so leave the card idle.
Run it in Plait's source folder, after: pip install ".[cuda,test,torch]" "jax[cuda13]" fla-core
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import psutil

import plait

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = "plait", "cupy-cuda13x", "cupy-cuda12x", "nvidia-cuda-nvrtc", "torch", "jax", "triton", "fla-core"
LINES_IN_REPORT = 300


class Check(NamedTuple):
    command: list
    minutes: float
    is_timing: bool = False
    settings: dict | None = None


class Result(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def all_checks(folder, cntk_suite):
    workers = str(max(os.cpu_count() // 4, 1))
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--show-capture=no",
        "-p",
        "xdist",
        "-p",
        "no:cacheprovider",
        "-n",
        workers,
    ]
    random_networks = [*pytest, "tests/gpu", "-k", "real and random"]
    sanitizer = ["compute-sanitizer", "--target-processes", "all", "--error-exitcode", "1", "--tool"]
    on_card = {"PLAIT_TEST_BACKENDS": "cuda", "PLAIT_GPU_PRECISION": "float32"}
    checks = {
        "tests": Check([*pytest, "tests/gpu", "-k", "real or on_a_card"], 5),
        "memcheck": Check([*sanitizer, "memcheck", *random_networks], 10),
        "racecheck": Check([*sanitizer, "racecheck", *random_networks], 10),
        "operations": Check([*pytest, "tests/operations"], 15, settings=on_card),
    }
    if cntk_suite:
        checks["cntk-suite"] = Check([sys.executable, cntk_suite, "--device", "gpu", "--min", "0.97", "-v"], 20)
    timings = {
        "hand-written": (["benchmarks/hand_written.py"], 5),
        "g2p": (["examples/g2p.py", "--large", "--model", Path(folder, "g2p.model")], 10),
        "training": (["benchmarks/training.py", "--device", "gpu", "--compile"], 15),
        "cells": (["benchmarks/cells.py", "--device", "gpu", "--tables", "time"], 20),
    }
    return checks | {name: Check([sys.executable, *words], most, True) for name, (words, most) in timings.items()}


def run(name, check, most_minutes):
    if not shutil.which(check.command[0]):
        return Result(name, f"skipped, for want of {check.command[0]}", 0, "")
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | (check.settings or {})
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = psutil.Popen(check.command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT)
        try:
            verdict = "FAILED" if child.wait(60 * min(check.minutes, most_minutes)) else "passed"
        except psutil.TimeoutExpired:
            verdict = "OUT OF TIME"
            for process in [*child.children(recursive=True), child]:
                process.kill()
            child.wait()
        output.seek(0)
        result = Result(name, verdict, time.perf_counter() - began, "".join(output.readlines()[-LINES_IN_REPORT:]))
    print(summary(result), flush=True)
    return result


def summary(result):
    return f"{result.name}: {result.verdict} ({result.seconds:.0f} s)"


def description():
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return [
        str(plait.get_gpu_properties(plait.gpu(0))),
        f"{platform.platform()}, Python {platform.python_version()}",
        versions,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", metavar="CHECK", help=f"of {', '.join(all_checks('', 'run'))}; default: all"
    )
    parser.add_argument("--minutes", type=float, default=float("inf"), help="a shorter limit for each check")
    parser.add_argument("--cntk-suite", metavar="RUN", help="the script of the conformance suite of CNTK's own tests")
    parser.add_argument("--report", type=Path, default=Path("card-report.txt"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checks = all_checks(folder, options.cntk_suite)
        if unknown := set(options.names) - checks.keys():
            parser.error(f"no check is named {unknown.pop()!r}; they are {', '.join(checks)}")
        try:
            heading = description()
        except plait.PlaitError as error:
            sys.exit(str(error))
        results = []

        def record(name):
            """The report is whole after each check, in case the run is cut short."""
            results.append(run(name, checks[name], options.minutes))
            details = [f"\n== {result.name}\n{result.output}" for result in results]
            options.report.write_text("\n".join([*heading, "", *map(summary, results), *details]), encoding="utf-8")

        chosen = [name for name in checks if name in (options.names or checks)]
        with ThreadPoolExecutor(max(os.cpu_count() // 2, 1)) as pool:
            list(pool.map(record, [name for name in chosen if not checks[name].is_timing]))
        for name in chosen:
            if checks[name].is_timing:
                record(name)
    print(f"Wrote {options.report}")
    sys.exit(any(result.verdict in ("FAILED", "OUT OF TIME") for result in results))


if __name__ == "__main__":
    main()
