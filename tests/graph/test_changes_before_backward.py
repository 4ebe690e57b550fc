"""A backward pass gives the gradient at what its forward pass saw, whatever has changed since."""

import numpy as np
import pytest

import plait as P
from plait import kaldi


class Product:
    """The gradient for each factor of x * w * c is the product of the others."""

    def __init__(self):
        self.x, self.w, self.c = P.input_variable(1, needs_gradient=True), P.parameter(1, 2), P.constant([5.0])
        self.y = self.x * self.w * self.c
        self.data = np.float32([[3]])

    def forward(self, data=None):
        return self.y.forward({self.x: self.data if data is None else data}, [self.y], [self.y])[0]

    def gradients(self, state):
        return [x.item() for x in self.y.backward(state, np.ones((1, 1)), [self.x, self.w]).values()]


def restore(product, folder):
    other = Product()
    other.w.value = [7]
    other.y.save(folder / "model")
    product.y.restore(folder / "model")


CHANGES = {
    "value": lambda p, _: p.w.set_value([7]),
    "constant": lambda p, _: p.c.set_value([7]),
    "assign": lambda p, _: P.assign(p.w, p.w + 1).eval(),
    "learner": lambda p, _: P.sgd([p.w], 1.0).update({p.w: np.ones(1)}, 1),
    "trainer": lambda p, _: P.Trainer(None, p.y, P.sgd([p.w], 1.0)).train_minibatch(p.data),
    "restore": restore,
    "newly shared": lambda p, _: np.asarray(p.w, copy=False).fill(7),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_parameter(change, backend, tmp_path):
    product = Product()
    state = product.forward()
    CHANGES[change](product, tmp_path)
    later = product.forward()
    assert product.gradients(state) == [10, 15]
    w, c = product.w.value.item(), product.c.value.item()
    assert product.gradients(later) == [w * c, 3 * c] != [10, 15]


def test_memory_that_was_shared_before(backend):
    product = Product()
    shared = np.asarray(product.w, copy=False)
    state = product.forward(P.Value(P.NDArrayView.from_dense(product.data, borrow=True)))
    shared[...] = product.data[...] = 7
    assert product.gradients(state) == [10, 15]


def test_a_result_that_the_user_overwrites(backend):
    x = P.input_variable(1, needs_gradient=True)
    y = P.exp(x)
    state, values = y.forward({x: [[0]]}, [y], [y])
    values[y.output][...] = 7
    assert y.backward(state, np.ones((1, 1)), [x])[x].item() == 1


def test_a_computation_of_kaldi(backend):
    network = kaldi.from_config(
        "input-node name=input dim=1\ncomponent name=c type=LinearComponent input-dim=1 output-dim=1\n"
        "component-node name=c component=c input=input\noutput-node name=output input=c"
    )
    network.set_parameter_vector([2])
    run, frames = network.compile({"input": [(0, 0, 0)]}, {"output": [(0, 0, 0)]}), np.float32([[3]])
    run.forward({"input": frames})
    network.set_parameter_vector([7])
    frames[...] = 7
    by_input, gradient = run.backward({"output": [[1]]})
    assert (by_input["input"].item(), gradient.item()) == (2, 3)
    assert run.forward({"input": frames})["output"].item() == 49
