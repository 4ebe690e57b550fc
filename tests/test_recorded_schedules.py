"""The records of the benchmark's schedules are current, so comparing them between commits shows every change."""

import os
import subprocess
import sys

from support.processes import ROOT


def compare(**environment):
    command = [sys.executable, ROOT / "benchmarks" / "schedules.py"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_benchmark_compiles_to_its_records():
    done = compare()
    advice = "If the change is meant, run python benchmarks/schedules.py --record"
    assert done.returncode == 0, f"{done.stdout}{done.stderr}{advice}"


def test_a_change_is_shown_with_the_workloads_that_it_touches():
    done = compare(PLAIT_DISABLE="thin-products")
    assert done.returncode == 1 and done.stdout.splitlines()[-1] == "changed: attention"
    assert any(line.startswith("+") and "128 x 1 " in line for line in done.stdout.splitlines())
