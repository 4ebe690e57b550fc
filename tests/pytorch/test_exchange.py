import numpy as np
import pytest
import torch

import plait as P
from support.dlpack import needs_writable_dlpack

DATA = np.arange(6, dtype=np.float32).reshape(2, 3)


class OnlyDLPack:
    """As a GPU library's array is: NumPy cannot convert it, and must ask for a copy in main memory."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        assert dl_device == (1, 0)
        return DATA.copy().__dlpack__(**options)


def library(name):
    module = pytest.importorskip(name)
    return module.from_dlpack, module.asarray


@pytest.mark.parametrize("name", ["numpy", "torch", "jax.numpy"])
def test_values_go_out_and_come_back(name):
    take, make = library(name)
    x, steps = P.input_variable(3), P.sequence.input_variable(3)
    frozen = P.NDArrayView.from_dense(DATA, read_only=True)
    for ours in P.Value.create(x, DATA), frozen, P.parameter(init=DATA), P.constant(DATA):
        np.testing.assert_array_equal(take(ours), DATA)
        np.testing.assert_array_equal(np.asarray(ours), DATA)
    np.testing.assert_array_equal(take(P.Value.create(steps, [DATA, DATA[:1]])), [DATA, [DATA[0], [0, 0, 0]]])
    np.testing.assert_array_equal(take(P.Value.one_hot([1, 0], 2)), [[0, 1], [1, 0]])
    theirs = make(DATA)
    for result in (x + 0).eval(theirs), (steps + 0).eval([theirs])[0], P.Value(theirs), P.parameter(init=theirs).value:
        np.testing.assert_array_equal(np.asarray(result), DATA)


@needs_writable_dlpack
def test_dlpack_shares_and_asarray_copies():
    weight, scale, source = P.parameter(init=DATA), P.constant(2), torch.zeros(3)
    model, view = weight * scale, P.NDArrayView.from_data(source, borrow=True)
    frozen = P.NDArrayView.from_dense(DATA, read_only=True)
    model.eval()
    for ours in weight, scale, view, frozen:
        np.asarray(ours).fill(9)
        torch.from_dlpack(ours).add_(1)
    np.testing.assert_array_equal(model.eval(), (DATA + 1) * 3)
    assert source.tolist() == [1, 1, 1]
    np.testing.assert_array_equal(frozen.asarray(), DATA)
    assert np.shares_memory(np.asarray(view, copy=False), source.numpy())
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(P.Value.one_hot([1], 2), copy=False)


def test_data_on_another_device_is_copied():
    np.testing.assert_array_equal(P.tanh(P.input_variable(3)).eval(OnlyDLPack()), P.tanh(DATA).eval())


def test_no_gradient_is_cut_without_a_word():
    weight = P.parameter(init=DATA)
    assert isinstance(np.dot(weight, weight), P.Function)
    with pytest.raises(TypeError, match="splice"):
        weight + [[weight], [weight]]  # noqa: RUF005
