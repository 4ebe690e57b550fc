import numpy as np

import plait as P


def test_backward_keeps_its_parameters_while_a_trainer_changes_them_on_the_card(gpu):
    x = P.input_variable(1, needs_gradient=True)
    w = P.parameter(1, 17)
    y = x * w
    data = np.float32([[3]])
    trainer = P.Trainer(None, y, P.sgd([w], 1.0))
    trainer.train_minibatch(data, device=gpu)
    value = P.Value.create(x, data, device=gpu)
    state, _ = y.forward(value, [y], [y], device=gpu)
    trainer.train_minibatch(value, device=gpu)
    value.data.set_value(5)
    assert [gradient.item() for gradient in y.backward(state, np.ones((1, 1)), [x, w]).values()] == [14, 3]
    assert y.eval(value, device=gpu).item() == y.eval(value).item() == 55


def test_reading_a_parameter_leaves_it_on_the_card(gpu):
    x = P.input_variable(1)
    w = P.parameter(1, 17)
    trainer = P.Trainer(None, x * w, P.sgd([w], 1.0))
    trainer.train_minibatch([[3]], device=gpu)
    on_card = w._store.card_copy
    assert w.value.item() == 14
    trainer.train_minibatch([[3]], device=gpu)
    assert w._store.card_copy is on_card is not None
    assert w.value.item() == 11
