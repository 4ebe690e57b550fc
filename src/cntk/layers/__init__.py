"""CNTK's module of this name."""

from cntk.layers import sequence as _sequence
from cntk.layers.layers import *

sequence = _sequence  # The star import has put the operations alone in its place.
