"""Small models that look up rows of a table, and a way to train them with and without sparse updates."""

import numpy as np
import scipy.sparse

import plait as P
from plait._src.training import touched_rows

WORDS, WIDTH = 50, 6


def table(*shape):
    return P.parameter(init=np.random.default_rng(1).normal(size=shape or (WORDS, WIDTH)).astype("f"), name="table")


def ids(rng, *shape):
    """Few, so that they repeat and most rows are never used."""
    return rng.choice([0, 3, 4, 17, WORDS - 1], shape)


def lengths(rng):
    return [*rng.integers(0, 30, rng.integers(1, 4)), 1]


def one_hot(M):
    x = M.input_variable(WORDS, is_sparse=True)
    return M.times(x, table()), lambda rng: {x: M.Value.one_hot(ids(rng, rng.integers(1, 9)), WORDS)}


def bags(M):
    x = M.input_variable(WORDS, is_sparse=True)

    def batch(rng):
        counts = rng.integers(0, 4, 5) * rng.integers(0, 3)  # Some batches have no entry at all.
        entries = rng.normal(size=counts.sum()).astype("f"), ids(rng, counts.sum()), np.append(0, counts.cumsum())
        return {x: scipy.sparse.csr_matrix(entries, (5, WORDS))}

    return M.times(x, table(WORDS, 2, 3), output_rank=2), batch


def sequences(M):
    x = M.sequence.input_variable(WORDS, is_sparse=True)
    model = M.layers.Recurrence(lambda h, e: M.tanh(h / 2 + e))(M.times(x, table()))
    return model, lambda rng: {x: M.Value.one_hot([ids(rng, n) for n in lengths(rng)], WORDS)}


def transposed(M):
    x = M.input_variable(WORDS, is_sparse=True)
    return M.times_transpose(x, table(WIDTH, WORDS)), lambda rng: {x: M.Value.one_hot(ids(rng, 7), WORDS)}


def gathered(M):
    x = M.sequence.input_variable(2)
    return M.gather(table() * 3, x), lambda rng: {x: [ids(rng, n, 2).astype("f") for n in lengths(rng)]}


def integers(M):
    x = P.input_variable((), np.int64)
    return P.gather(table(WORDS), x), lambda rng: {x: ids(rng, 80)}


def chosen_frames(M):
    x = M.sequence.input_variable(1)
    model = M.gather(table(), M.sequence.gather(x, M.greater(x, 3)))
    return model, lambda rng: {x: [ids(rng, n, 1).astype("f") for n in lengths(rng)]}


def tied(M):
    """One table serves a sparse input, ids, and ids without a batch."""
    x, y, shared = M.input_variable((2, WORDS), is_sparse=True), M.input_variable(()), table()
    model = M.times(x, shared) * M.gather(shared, y + 1) + M.gather(shared, M.constant([4, 30]))

    def batch(rng):
        rows = scipy.sparse.csr_matrix(np.eye(WORDS, dtype="f")[ids(rng, 4, 2)].reshape(4, -1))
        return {x: rows, y: ids(rng, 4).astype("f") - 1}

    return model, batch


def tied_to_the_output(M):
    x, shared = M.input_variable(WORDS, is_sparse=True), table()
    return M.times_transpose(M.times(x, shared), shared), lambda rng: {x: M.Value.one_hot(ids(rng, 7), WORDS)}


LOOKUPS = [one_hot, bags, sequences, transposed, gathered, integers, chosen_frames, tied]


def narrow_small_tables(monkeypatch):
    for limit in ("SMALLEST_TABLE", "SMALLEST_TABLE_ON_A_CARD", "ID_COST", "ELEMENT_COST"):
        monkeypatch.setattr(touched_rows, limit, 0)


def trained(make, learn, M=P, steps=6):
    """The table and its learner's state afterwards, and whether only some rows were updated."""
    (model, batch), rng = make(M), np.random.default_rng(0)
    learner = learn(model.parameters)
    trainer = M.Trainer(model, M.reduce_sum(M.sin(model)), [learner])
    for _ in range(steps):
        trainer.train_minibatch(batch(rng))
    (step,) = trainer._steps._compiled.values()
    return [model.table.value, *learner.create_checkpoint()["smoothed_gradients"]], bool(step._touched)


def check_against_dense(make, learn, monkeypatch, M=P, is_sparse=True):
    narrow_small_tables(monkeypatch)
    found, was_sparse = trained(make, learn, M)
    monkeypatch.setenv("PLAIT_DISABLE", "sparse-updates")
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    expected, stayed_sparse = trained(make, learn, M)
    assert (was_sparse, stayed_sparse) == (is_sparse, False)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5)
