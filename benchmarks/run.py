"""Repeat the figures of docs/performance.md, one benchmark after another. Each one's output is also saved.

Needs an idle machine, Linux or macOS, and: pip install ".[dev]" jax
"""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def benchmarks(options):
    """Each script with its arguments, or with None if what it compares with was not given."""
    cntk = ["--cntk", options.cntk] if options.cntk else None
    return {
        "training": ["--compile", *(cntk or [])],
        "conditions": [],
        "torch_cells": [],
        "cells": [],
        "streams": [],
        "hvp": [],
        "grad_call": [],
        "distributed": [],
        "ctf": cntk,
        "cdssm": cntk and [options.cntk],
        "nnet3": options.kaldi and ["--kaldi", options.kaldi],
    }


def run(name, arguments, folder):
    command = [sys.executable, "-u", HERE / f"{name}.py", *arguments]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child,
        (folder / f"{name}.txt").open("w") as file,
    ):
        for line in child.stdout:
            print(line, end="", flush=True)
            file.write(line)
    return child.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help="default: all")
    parser.add_argument("--cntk", metavar="PYTHON", help="a Python that has the real CNTK 2.7")
    parser.add_argument("--kaldi", metavar="NNET3_COMPUTE", help="Kaldi's program")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), help="a folder for the outputs")
    options = parser.parse_args()
    table, failed = benchmarks(options), []
    if unknown := set(options.names) - table.keys():
        parser.error(f"no benchmark is named {unknown.pop()!r}; they are {', '.join(table)}")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.names or table:
        print(f"\n== {name}{'' if table[name] is not None else ': skipped, for want of --cntk or --kaldi'}", flush=True)
        if table[name] is not None and not run(name, table[name], options.out):
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
