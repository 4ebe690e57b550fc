"""Show how the compiled training step of each workload differs from its record in benchmarks/schedules.

A change that only moves code must leave no difference. The exit status is 1 if there is one.
"""

import argparse
import difflib
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import on_cntk
from workloads import WORKLOADS

from plait._src.engine.backends.cpu.runner import cpu_schedule
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.compiler.tasks import Kernel, Loop, MatrixTask, WindowTask
from plait._src.engine.runtime.executable import Executable

RECORDS = Path(__file__).resolve().parent / "schedules"

# Fixed, so that every machine gives the same text.
TARGET = Target("x86_64-unknown-linux-gnu", "x86-64-v3", "", vector_bytes=32, registers=16)
THREADS = 2


class Started(Exception):
    pass


def first_call(name):
    """The executable and the geometry of a workload's first step, which is neither compiled nor run."""
    with (
        mock.patch.dict(os.environ, PLAIT_BACKEND="reference"),
        mock.patch.object(Executable, "start", autospec=True, side_effect=Started) as start,
    ):
        try:
            work = WORKLOADS[name]()
            on_cntk.prepare(work, "cpu", "")(work.batches[0])()
        except Started:
            executable, _, geometry = start.call_args.args
    return executable, geometry


def renumbered(text):
    """Buffers are named after the program's nodes. In their order of use, they keep their names when nodes move."""
    numbers = {}
    return re.sub(r"\bv\d+\b", lambda match: f"v{numbers.setdefault(match[0], len(numbers))}", text)


def describe(name):
    executable, geometry = first_call(name)
    schedule = cpu_schedule(executable.program, executable.options, THREADS, TARGET)
    slots, size = MemoryPlan(schedule, THREADS, executable.options).offsets(geometry.size)
    loops = [step for step in schedule.steps if isinstance(step, Loop)]
    kernels = [task for task in schedule.tasks() if isinstance(task, Kernel)]
    products = [task for task in schedule.tasks() if isinstance(task, MatrixTask | WindowTask)]
    return (
        f"{len(loops)} loops, {len(kernels)} kernels, {len(products)} products\n"
        f"{size:,} bytes of scratch memory for the first batch, in {len(slots)} slots\n"
        f"{renumbered(format_schedule(schedule))}\n"
    )


def recorded(name, commit=None):
    """A record as it is now, or as it was at a commit."""
    if commit is None:
        return (RECORDS / f"{name}.txt").read_text(encoding="utf-8")
    shown = subprocess.run(["git", "show", f"{commit}:./{name}.txt"], cwd=RECORDS, capture_output=True, text=True)
    if shown.returncode:
        sys.exit(f"{commit} has no record of {name}: {shown.stderr.strip()}")
    return shown.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", nargs="?", help="the commit whose records to compare (default: the records as they are)")
    parser.add_argument("new", nargs="?", help="the commit to compare them with (default: what Plait compiles now)")
    parser.add_argument("--record", action="store_true", help="write the records anew")
    options = parser.parse_args()
    if options.record:
        if options.old:
            parser.error("--record takes no commit")
        for name in WORKLOADS:
            (RECORDS / f"{name}.txt").write_text(describe(name), encoding="utf-8", newline="\n")
        return 0
    changed = []
    for name in WORKLOADS:
        old = recorded(name, options.old)
        new = recorded(name, options.new) if options.new else describe(name)
        labels = f"{name}, {options.old or 'recorded'}", f"{name}, {options.new or 'now'}"
        sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True), *labels))
        if old != new:
            changed.append(name)
    print(f"changed: {', '.join(changed)}" if changed else f"all {len(WORKLOADS)} schedules are the same")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
