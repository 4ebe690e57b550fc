"""Trains models with Keras 2.2.4, as PyPI has it, on the real CNTK and on Plait, and compares losses and weights.

Usage: python tests/oracles/check_keras.py SHARED [PART_OF_A_NAME...]
"""

import sys
from pathlib import Path

from both_sides import compare

KERAS = ["keras==2.2.4", "keras_applications==1.0.8", "keras_preprocessing==1.1.2"]
ITS_NEEDS = ["six", "pyyaml", "h5py", "cached_property"]

if __name__ == "__main__":
    sys.exit(compare(Path(__file__).with_name("keras_models.py"), KERAS + ITS_NEEDS))
