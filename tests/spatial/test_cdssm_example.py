import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cdssm.py"))


def test_it_reads_wordnet(tmp_path):
    for part in EXAMPLE["PARTS_OF_SPEECH"]:
        (tmp_path / f"data.{part}").write_text("  1 A licence.\n")
    (tmp_path / "data.adj").write_text('00000001 00 s 02 plaited(a) 0 done_up 1 000 | woven together; "plaited hair"\n')
    assert EXAMPLE["read_pairs"](tmp_path) == [("plaited done_up", "woven together; ")]


def test_it_says_how_to_get_wordnet(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["cdssm.py", "--wordnet", str(tmp_path)])
    with pytest.raises(SystemExit, match="install wordnet-base"):
        EXAMPLE["main"]()


def test_it_learns_to_match_unseen_pairs():
    rng = np.random.default_rng(0)
    words, meanings = (["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(30)] for _ in range(2))
    pairs = [
        (f"{words[a]} {words[b]}", f"the {meanings[b]} of {meanings[a]}") for a, b in rng.integers(0, 30, (2000, 2))
    ]
    assert EXAMPLE["learn"](pairs, epochs=3, trigrams=500, filters=32, batch=100, rate=2e-4) > 0.8
