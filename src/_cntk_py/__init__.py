"""CNTK's examples import the seed switches under this name too."""

import sys

from cntk import cntk_py

sys.modules[__name__] = cntk_py
