"""CNTK's module of this name."""

import numpy as np

from cntk.core import NDArrayView
from cntk.device import DeviceDescriptor, use_default_device
from plait.variables import *
