"""benchmarks/card.py, with other commands in place of its checks."""

import runpy
import sys
from pathlib import Path

import pytest

pytest.importorskip("psutil")

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "card.py"


def test_the_report_has_each_checks_verdict_and_output(emulator, tmp_path, monkeypatch):
    main = runpy.run_path(str(SCRIPT))["main"]
    check = main.__globals__["Check"]
    checks = {
        "good": check([sys.executable, "-c", "print(6 * 7)"], 1),
        "bad": check([sys.executable, "-c", "raise SystemExit('no ' + 'luck')"], 1),
        "absent": check(["no-such-sanitizer"], 1),
        "slow": check([sys.executable, "-c", "import time; time.sleep(600)"], 0.002, is_timing=True),
    }
    monkeypatch.setitem(main.__globals__, "all_checks", lambda *_: checks)
    monkeypatch.setattr(sys, "argv", ["card.py", "--report", str(tmp_path / "report.txt")])
    with pytest.raises(SystemExit, match="True"):
        main()
    report = (tmp_path / "report.txt").read_text()
    for part in (
        "Emulated",
        "good: passed",
        "bad: FAILED",
        "absent: skipped",
        "slow: OUT OF TIME",
        "\n42\n",
        "no luck",
    ):
        assert part in report
