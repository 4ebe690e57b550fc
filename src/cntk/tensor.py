"""What libraries pass to `isinstance`. In CNTK, just these classes derive from the two."""

from cntk.variables import Variable as TensorOpsMixin
from plait._src.engine.runtime.values import MinibatchData as ArrayMixin
