"""Fuzz one parser for some minutes of processor time, and list the kinds of finding. A later run carries on."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from fuzz.records import Records
from fuzz.targets import NAMES

ENVIRONMENT = {"PLAIT_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PLAIT_TRACEBACK": "full"}


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=NAMES)
    parser.add_argument("--minutes", type=float, default=10, help="with 0, only earlier findings are tried again")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the corpus and the findings")
    options = parser.parse_args()
    records = Records(options.folder.resolve() / options.target)
    goal = records.totals()[0] + 60 * options.minutes
    while True:
        # A crash in native code ends the worker, which leaves the input among the findings. Another one takes over.
        before = records.totals()
        command = [sys.executable, "-m", "fuzz.worker", options.target, records.folder, str(goal - before[0])]
        with (records.folder / "log").open("w") as log:
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stderr=log, env=os.environ | ENVIRONMENT)
        if status and records.totals() == before:
            sys.exit(f"the fuzzer did not start; see {log.name}")
        if not status or records.totals()[0] >= goal:
            break
    seconds, executions = records.totals()
    print(f"{options.target}: {seconds / 60:.1f} processor minutes and {executions:,} executions in all")
    findings = sorted(records.findings.glob("*"))
    print(*findings or ["no findings"], sep="\n")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
