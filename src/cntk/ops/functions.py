"""CNTK's module of this name."""

import collections
import sys
import warnings
from os import path

from cntk.core import Value
from cntk.device import DeviceDescriptor, cpu
from cntk.variables import Record, Variable
from plait._src.cntk.internal.wrappers import typemap
from plait.ops.functions import *
