"""The examples in the README and the manual run, and the links between the pages lead somewhere."""

import re
from importlib.util import find_spec

import pytest

from support.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    text = page.read_text(encoding="utf-8")
    # Leading newlines make a traceback show the page's own line numbers.
    return [
        "\n" * text.count("\n", 0, block.start(1)) + block[1]
        for block in re.finditer(r"(?ms)^```python\n(.*?)^```", text)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        for package in "torch", "onnxruntime":
            if f"import {package}" in example and not find_spec(package):
                pytest.skip(f"the rest needs {package}")
        exec(compile(example, str(page), "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
