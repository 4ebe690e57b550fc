"""CNTK's module of this name."""

from plait.logging import *

# isort: split
import cntk.logging.graph as graph
import cntk.logging.progress_print as progress_print
from cntk.logging.graph import *
from cntk.logging.progress_print import *
