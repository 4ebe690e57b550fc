import numpy as np
import pytest

needs_writable_dlpack = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="what this NumPy takes through DLPack is read-only"
)
