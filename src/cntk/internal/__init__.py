"""The helpers that CNTK's own layers, learners and operations were written with, and so other people's are too."""

import cntk
import cntk as C
from cntk.internal import sanitize, swig_helper, utils
from cntk.internal.sanitize import *
from cntk.internal.sanitize import _as_tuple
from cntk.internal.swig_helper import *
