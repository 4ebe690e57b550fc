"""Every operation gives integers and bools the values that it gives the same numbers as floats."""

import numpy as np
import pytest
from operations.case import flat
from operations.test_table import CASES

import plait as P

LEFT_OUT = {"assign", "gradient", "hierarchical_softmax_layer", "nce_loss", "binary_cross_entropy"}
"""Some need parameters or fractions. The last adds a margin that float32, which integers become, rounds."""


def evaluated(case, data, dtype):
    inputs = [P.input_variable(x.shape, dtype, dynamic_axes=x.dynamic_axes) for x in case.variables()]
    y = case.build(*inputs)
    found = y.eval({x: each for x, each in zip(inputs, data, strict=True) if x in y.arguments})
    assert (found[0] if isinstance(found, list) else found).dtype == y.dtype
    return flat(found)


def whole(data, dtype):
    if isinstance(data, list):
        return [whole(each, dtype) for each in data]
    return np.trunc(data).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.bool_])
@pytest.mark.parametrize("name", [name for name in CASES if name.split()[0] not in LEFT_OUT])
def test_values(name, dtype):
    case = CASES[name]
    data = whole(case.data(np.random.default_rng(0)), dtype)
    if name == "forward_backward" and dtype is np.bool_:  # Its labels have lost the 2 that begins a token.
        with pytest.raises(P.DataError, match="one token or two"):
            evaluated(case, data, dtype)
        return
    np.testing.assert_allclose(evaluated(case, data, dtype), evaluated(case, data, np.float64), rtol=1e-4, atol=1e-5)
