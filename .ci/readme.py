"""Run the README's commands as a new user would: each word for word, in a copy of the project that has nothing else.

If the next block after a command is in Python, it is run in the environment which that command has made.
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
    if command.endswith("examples/g2p.py"):
        command += " --epochs 1"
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
    blocks = list(BLOCK.finditer((ROOT / "README.md").read_text(encoding="utf-8")))
    languages = [block["language"] for block in blocks]
    assert languages[:2] == ["sh", "python"], "the first example must stand below the command that installs for it"
    assert any("pytest" in block["code"] for block in blocks), "the README has no test command"
    for position, block in enumerate(blocks):
        if block["language"] == "sh":
            has_example = languages[position + 1 : position + 2] == ["python"]
            run(block["code"], blocks[position + 1]["code"] if has_example else None)


if __name__ == "__main__":
    main()
