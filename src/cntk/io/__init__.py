"""CNTK's module of this name."""

import uuid
import warnings

import numpy as np

import cntk
from cntk.core import Value
from cntk.device import use_default_device
from cntk.logging import TraceLevel, get_trace_level
from cntk.variables import Record
from plait.io import *

# isort: split
import cntk.io.transforms as transforms
