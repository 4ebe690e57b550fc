"""CNTK's module of this name."""

import numbers
import warnings

import numpy as np

from cntk.device import DeviceKind, cpu, use_default_device
from plait.core import *
