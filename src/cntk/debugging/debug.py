"""CNTK's module of this name."""

import sys
from collections import defaultdict

from cntk.core import user_function
from cntk.ops import CloneMethod, UserFunction, output_variable
from plait.debugging.debug import *
