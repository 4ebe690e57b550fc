import pytest
import torch

import plait as P
from plait.torch import Module


def test_a_write_through_plait_before_backward_is_refused():
    x, w = P.input_variable(1), P.parameter(1, 2)
    module = Module(x * w)
    output = module(torch.ones(1, 1, requires_grad=True))
    w.value = [5]
    with pytest.raises(P.GraphError, match="changed between the module's forward pass and its backward pass"):
        output.backward()


def test_inputs_in_a_doubtful_order_are_refused():
    first, second = P.input_variable(1), P.input_variable(1)
    with pytest.raises(P.ArgumentError, match="in doubt"):
        Module(second - first)(torch.ones(1, 1), torch.ones(1, 1))
