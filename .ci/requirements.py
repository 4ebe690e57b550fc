"""Checks on the requirements that pyproject.toml declares.

python .ci/requirements.py floors    prints each lower bound as an exact version
python .ci/requirements.py resolve   checks that the extras resolve in pairs, and that no platform needs a compiler
"""

import itertools
import re
import subprocess
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
PROJECT = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]

PLATFORMS = [
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "x86_64-pc-windows-msvc",
    "aarch64-apple-darwin",
    "x86_64-apple-darwin",
]


def floors():
    requirements = itertools.chain(PROJECT["dependencies"], *EXTRAS.values())
    bounds = (re.match(r"([\w-]+)>=([\d.]+)", requirement) for requirement in requirements)
    print("\n".join(sorted({f"{bound[1]}=={bound[2]}" for bound in bounds if bound})))


def pins(what, *arguments, text=None):
    command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{what} does not resolve:\n{done.stderr}")
    return done.stdout


def resolve():
    pairs = list(itertools.combinations(EXTRAS, 2))
    for first, second in pairs:
        pins(f"plait[{first},{second}]", PYPROJECT, "--extra", first, "--extra", second)
    for platform in PLATFORMS:
        # pip takes the newest version even if it must be compiled, so that is the one that needs a wheel.
        newest = pins(f"plait on {platform}", PYPROJECT, "--python-platform", platform)
        pins(f"plait on {platform} from wheels", "-", "--python-platform", platform, "--only-binary=:all:", text=newest)
    print(f"{len(pairs)} pairs of extras resolve, and {len(PLATFORMS)} platforms have wheels for all that Plait needs")


if __name__ == "__main__":
    {"floors": floors, "resolve": resolve}[sys.argv[1]]()
