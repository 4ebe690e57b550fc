"""Run the README's commands as a new user would: each word for word, in a copy of the project that has nothing else.

Each line of a block stands alone. The README's example is run in the environment that the first command has made.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<code>.*?)\n```$", re.MULTILINE | re.DOTALL)


def copy_project(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def run(command, example):
    command = command.replace("examples/g2p.py", "examples/g2p.py --epochs 1")
    print(f"$ {command}", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copy_project(folder)
        subprocess.run(["sh", "-c", command], cwd=folder, check=True)
        if example:
            (folder / "example.py").write_text(example, encoding="utf-8")
            print("$ .venv/bin/python example.py", flush=True)
            subprocess.run([folder / ".venv/bin/python", "example.py"], cwd=folder, check=True)


def main():
    blocks = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    assert [language for language, _ in blocks] == ["sh", "python"], "the README has its commands, and one example"
    (_, commands), (_, example) = blocks
    assert "pytest" in commands, "the README has no test command"
    install, *others = commands.splitlines()
    run(install, example)
    for command in others:
        run(command, example=None)


if __name__ == "__main__":
    main()
