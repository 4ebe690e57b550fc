"""A few operators on PyTorch's own samples. `tests/oracles/check_torch_operators.py` tries all that it has."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("interpreted")

NAMES = ["logsumexp", "cummax", "scatter_reduce amax", "F.max_pool2d", "F.conv_transpose1d", "linalg.eigh", "lgamma"]


def test_operators_agree_on_pytorchs_samples():
    """In another process, since importing the database changes PyTorch's global settings."""
    script = Path(__file__).parents[1] / "oracles" / "check_torch_operators.py"
    command = [sys.executable, script, "--samples", "3", *(f"^{name}$" for name in NAMES)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout == f"{len(NAMES)} right, 0 refused, 0 wrong, 0 crashed\n", result.stdout + result.stderr
