"""One-hot and sparse operands. The vocabularies are so large that writing out their zeros would show."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import plait as C

WORDS, FRAMES = 100_000, 400
RNG = np.random.default_rng(0)
IDS, TABLE = RNG.integers(WORDS, size=FRAMES), RNG.normal(size=(WORDS, 2)).astype("f")
ONE_HOT = sparse.csr_matrix((np.ones(FRAMES, "f"), IDS, np.arange(FRAMES + 1)), (FRAMES, WORDS))
SCATTERED = np.bincount(IDS, minlength=WORDS)[:, None] * np.ones(2)


@pytest.fixture
def frugal(backend):
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < WORDS * FRAMES  # A quarter of the dense operand.


@pytest.mark.parametrize(
    "embed",
    [
        lambda ids, table: C.times(C.one_hot(ids, WORDS), table),
        lambda ids, table: C.times(C.one_hot(ids, WORDS, sparse_output=True), table),
        lambda ids, table: C.times_transpose(C.swapaxes(table), C.one_hot(ids, WORDS)),
        lambda ids, table: C.gather(table, ids),
    ],
)
def test_embedding_ids(frugal, embed):
    ids, table = C.input_variable(()), C.parameter(init=TABLE)
    vectors = embed(ids, table)
    gradient, found = vectors.grad({ids: IDS.astype("f")}, [table], [vectors.output])
    np.testing.assert_array_equal(found.reshape(-1, 2), TABLE[IDS])
    np.testing.assert_array_equal(gradient, SCATTERED)


def test_product_over_a_window_of_one_hot_words(frugal):
    ids, tables = C.input_variable(2), np.stack([TABLE, -2 * TABLE])
    found = C.times(C.one_hot(ids, WORDS), tables).eval(IDS.reshape(-1, 2).astype("f"))
    np.testing.assert_allclose(found, TABLE[IDS[::2]] - 2 * TABLE[IDS[1::2]], atol=1e-6)


def test_times_sums_sparse_frames(frugal):
    weights, words = C.sequence.input_variable(1, needs_gradient=True), C.sequence.input_variable(WORDS, is_sparse=True)
    bags = C.times(weights, words, infer_input_rank_to_map=C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK)
    score, shares = C.times(bags, TABLE[:, :1]), np.linspace(0, 1, FRAMES, dtype="f")[:, None]
    data = {weights: [shares[:150], shares[150:]], words: [ONE_HOT[:150], ONE_HOT[150:]]}
    gradient, found = score.grad(data, [weights], [score.output])
    terms = shares * TABLE[IDS, :1]
    np.testing.assert_allclose(found.ravel(), [terms[:150].sum(), terms[150:].sum()], rtol=1e-4)
    np.testing.assert_allclose(np.concatenate(gradient), TABLE[IDS, :1])


def test_times_sums_dense_frames(backend):
    x, frames = C.sequence.input_variable(2), [np.array([[1, 2], [3, 4]], "f"), np.array([[5, 6]], "f")]
    found = C.times(x, x, 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK).eval({x: frames})
    np.testing.assert_array_equal(found, [each.T @ each for each in frames])


def test_sparse_results(frugal):
    ids = C.input_variable(())
    assert (C.one_hot(ids, WORDS, sparse_output=True).eval(IDS.astype("f")) != ONE_HOT).nnz == 0


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_along_an_axis(backend, axis):
    ids = np.array([[0, 3, 1], [2, 2, 0]])
    np.testing.assert_array_equal(C.one_hot(ids, 4, axis=axis).eval(), np.moveaxis(np.eye(4)[ids], -1, axis))


@pytest.mark.parametrize("choose", [C.argmax, lambda scores: C.argmax(scores) + 0])
def test_one_hot_inside_a_recurrence(backend, choose):
    x, slot = C.sequence.input_variable(3), C.placeholder(3)
    word = C.one_hot(choose(x + C.times(C.sequence.past_value(slot), np.roll(np.eye(3, dtype="f"), 1, 1))), 3)
    word.replace_placeholders({slot: word.output})
    found = word.eval({x: [np.zeros((4, 3), "f"), np.zeros((2, 3), "f")]})
    assert [each.argmax(1).tolist() for each in found] == [[0, 1, 2, 0], [0, 1]]


@pytest.mark.parametrize("rows", [2, 5])
def test_eye_like(backend, rows):
    x, data = C.input_variable(3), np.zeros((rows, 3), "f")
    np.testing.assert_array_equal(C.eye_like(x).eval(data).toarray(), np.eye(rows, 3))
    np.testing.assert_array_equal(C.eye_like(data, sparse_output=False).eval(), np.eye(rows, 3))
