"""CNTK's module of this name."""

import os
import sys

from cntk.variables import Variable
from plait.logging.graph import *
