"""Trains the layers of cntkx, as PyPI has it, on the real CNTK and on Plait, and compares losses and weights.

Usage: python tests/oracles/check_cntkx.py SHARED [PART_OF_A_NAME...]
"""

import sys
from pathlib import Path

from both_sides import compare

if __name__ == "__main__":
    sys.exit(compare(Path(__file__).with_name("cntkx_models.py"), ["cntkx==0.1.54"]))
