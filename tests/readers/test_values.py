import numpy as np
import pytest
import scipy.sparse

import plait as C

csr = scipy.sparse.csr_matrix
A, B = np.arange(6, dtype="f").reshape(3, 2), np.array([[7, 0]], "f")


def lists(sequences):
    return [(x.toarray() if scipy.sparse.issparse(x) else x).tolist() for x in sequences]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ([B, A], [B, A]),
        ((B.tolist(), A.astype(int)), [B, A]),
        ([B[0], np.asfortranarray(A), []], [B, A, A[:0]]),
        (np.array([B, A], object), [B, A]),
        (A, [A]),
        (B[0], [B]),
        (np.stack([A, -A]), [A, -A]),
        (csr(A), [A]),
        ([csr(B), scipy.sparse.coo_array(A), scipy.sparse.csc_matrix(A)], [B, A, A]),
        ([C.NDArrayView.from_dense(B), C.NDArrayView.from_dense(A)], [B, A]),
        ([C.NDArrayView.from_csr(csr(B)), csr(A)], [B, A]),
        (C.Value(np.stack([A, -A]).astype("d")), [A, -A]),
        (C.MinibatchData(C.Value(csr(A)), 1, 3, False), [A]),
        (([B, A], [True, True]), [B, A]),
    ],
)
def test_forms_of_sequences(data, expected):
    x = C.sequence.input_variable(2)
    assert lists((x * 2).eval({x: data})) == lists(2 * each for each in expected)


@pytest.mark.parametrize(
    "data",
    [A, A.tolist(), list(A), A[:, None], A.T.copy().T, csr(A), list(csr(A)), C.Value(A), C.NDArrayView.from_data(A)],
)
def test_forms_of_samples(data):
    x = C.input_variable(2)
    assert (x * 2).eval({x: data}).tolist() == (2 * A).tolist()


def test_samples_of_one_element_need_no_axis():
    x, y = C.input_variable(1), C.sequence.input_variable(1)
    assert (x + 1).eval({x: [1, 2]}).tolist() == [[2], [3]]
    assert lists((y + 1).eval({y: [[1, 2], [3]]})) == [[[2], [3]], [[4]]]


def test_sparse_samples_of_two_axes(backend):
    x, weights = C.sequence.input_variable((2, 3), is_sparse=True), np.arange(6.0).reshape(3, 2)
    data = [np.eye(3)[[[2, 0]]], np.eye(3)[[[1, 1], [0, 2]]]]
    for given in (
        [csr(each.reshape(-1, 3)) for each in data],
        [csr(data[0].reshape(-1, 6)), csr(data[1].reshape(-1, 3))],
        C.Value.one_hot([[2, 0], [1, 1, 0, 2]], (2, 3)),
    ):
        assert lists(C.times(x, weights).eval({x: given})) == lists(each @ weights for each in data)


@pytest.mark.parametrize(
    ("shape", "data", "words"),
    [
        ((3, 4, 5), np.ones((2, 4, 5, 3)), r"transpose\(0, 3, 1, 2\)"),
        ((2, 3), np.ones((4, 6)), r"Reshape it to \(-1, 2, 3\)"),
        (11, np.arange(6), r"one_hot\(numbers, 11\)"),
        (2, np.ones((4, 3, 2)), "sequence.input_variable"),
        (1, [np.array(2)], r"item 0 an array of shape \(\)"),
        (2, [A, B], "sequence.input_variable"),
        (2, C.Value.one_hot([[0, 1]], 2), "no sequence axis"),
        (2, [["1", "2"]], "real numbers, not str"),
        (2, [[None, 1]], "real numbers, not NoneType"),
        (2, A * 1j, "real numbers, not complex"),
        (2, [csr(B), B], "mixes sparse and dense"),
        (2, (A, None, None), "rows differ"),
    ],
)
def test_data_that_does_not_fit(shape, data, words):
    x = C.input_variable(shape, name="pixels")
    with pytest.raises(C.DataError, match=f"(?s)pixels.*{words}"):
        (x * 2).eval({x: data})


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("indices", [0, 2]),
        ("indices", [-1, 1]),
        ("indptr", [0, 3, 2]),
        ("indptr", [1, 1, 2]),
        ("indptr", [0, 1, 9]),
        ("indptr", [0, 2]),
        ("data", [1]),
    ],
)
def test_invalid_sparse_matrices_never_reach_a_program(format, part, values):
    matrix, x = scipy.sparse.eye(2, format=format), C.sequence.input_variable(2, is_sparse=True)
    setattr(matrix, part, np.array(values, getattr(matrix, part).dtype))
    with pytest.raises(C.DataError, match="sparse data"):
        C.Value.create(x, [csr(A), matrix])


def test_a_value_shares_nothing_with_its_data_or_its_results():
    dense, sparse = A.copy(), csr(A)
    values = [C.Value.create(C.input_variable(2), data) for data in (dense, sparse)]
    dense[:], sparse.indices[:] = 9, 99
    values[0].asarray()[:], values[1].asarray().indices[:], values[1].as_sequences()[0].indices[:] = 9, 99, 99
    assert [np.asarray(value).tolist() for value in values] == [A.tolist()] * 2


@pytest.mark.parametrize("convert", [np.array, csr])
def test_a_value_of_sequences(convert):
    x = C.sequence.input_variable(2)
    value = C.Value.create(x, [convert(B), convert(A)], seq_starts=[False, True], read_only=True)
    for each in (value, value.deep_clone()):
        assert (each.shape, len(each), each.dtype, each.device) == ((2, 3, 2), 2, np.float32, C.cpu())
        assert (each.is_sparse, each.is_read_only, each.is_valid) == (convert is csr, True, True)
        assert each.mask.tolist() == [[1, 0, 0], [2, 1, 1]]
        assert lists(each.as_sequences(x)) == lists([B, A])
        assert each.asarray().tolist() == each.data.asarray().tolist() == [[[7, 0], [0, 0], [0, 0]], A.tolist()]
    assert repr(value) == "Value([2 x 3 x 2], CPU)"
    assert C.asvalue(x, value) is value
    assert C.Value(np.stack([A, A]), [True, False]).mask.tolist() == [[2, 1, 1], [1, 1, 1]]
    with pytest.raises(C.DataError, match="each of its 2 sequences"):
        C.Value.create(x, [B, A], [True])


def test_one_hot():
    skip = C.Value.ONE_HOT_SKIP
    for batch in ([[1], [2, skip, 0]], [np.array([1], np.uint32), np.array([2, skip, 0], np.uint32)]):
        assert lists(C.Value.one_hot(batch, 3).as_sequences()) == [[[0, 1, 0]], [[0, 0, 1], [0, 0, 0], [1, 0, 0]]]
    value = C.Value.one_hot(np.array([1, 0], np.int8), 300, np.float64)
    assert (value.shape, value.dtype, value.asarray().indices.tolist()) == ((2, 300), np.float64, [1, 0])
    for batch, words in [([3], "3 classes"), ([[-1]], "SKIP"), ([0.5], "integers"), ([], "list"), ([[0], 1], "list")]:
        with pytest.raises(ValueError, match=words):
            C.Value.one_hot(batch, 3)


def test_views():
    view = C.NDArrayView((3, 2), np.float64)
    view.set_value(A)
    clone = view.deep_clone()
    view.slice_view((1, 0), (2,), read_only=False).set_value(-1)
    assert view.as_shape(6).asarray().tolist() == [0, 1, -1, -1, 4, 5]
    assert (clone.asarray().tolist(), clone.dtype, clone.shape) == (A.tolist(), np.float64, (3, 2))
    with pytest.raises(C.DataError, match="read-only"):
        view.slice_view((0, 0), (2,)).set_value(0)
    with pytest.raises(C.ShapeError, match="no part"):
        view.slice_view((2, 0), (2, 2))
    with pytest.raises(C.UnsupportedError, match="float16"):
        C.NDArrayView.from_dense(A.astype(np.float16))
    lent = A.copy()
    C.NDArrayView.from_dense(lent, borrow=True).set_value(3)
    assert (lent == 3).all()


@pytest.mark.parametrize("value", [None, 1j, "1", [[1, 2], [3]]], ids=repr)
def test_a_view_is_set_only_to_real_numbers(value):
    view = C.NDArrayView.from_dense(A)
    with pytest.raises(C.DataError, match=r"real numbers|differ in length"):
        view.set_value(value)
    assert view.asarray().tolist() == A.tolist()


def test_a_read_only_view_of_a_view():
    view = C.NDArrayView.from_dense(A)
    protected = C.NDArrayView.from_data(view, read_only=True)
    with pytest.raises(C.DataError, match="read-only"):
        protected.set_value(0)
    view.set_value(1)
    assert (protected.asarray() == 1).all()


def test_sparse_views():
    dense = np.arange(24, dtype="f").reshape(2, 4, 3) % 5
    view = C.NDArrayView.from_csr(csr(dense.reshape(8, 3)), shape=(2, 4, 3))
    assert view.is_sparse
    assert view.slice_view((1, 1, 1), (2, 2)).asarray().toarray().tolist() == dense[1, 1:3, 1:].tolist()
    assert view.as_shape((2, 2, 6)).asarray().tolist() == dense.reshape(2, 2, 6).tolist()
    with pytest.raises(ValueError, match="do not make up"):
        C.NDArrayView.from_csr(csr(A), shape=(2, 3))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: C.Value(A, seq_starts=True), "a list with True or False"),
        (lambda: C.Value.create(C.sequence.input_variable(2), [A], seq_starts=True), "a list with True or False"),
        (lambda: C.Value(A).deep_clone(C.cpu()), "no device"),
        (lambda: C.set_excluded_devices(C.cpu()), "a list of devices"),
    ],
)
def test_arguments_of_the_wrong_kind(mistake, words):
    with pytest.raises(C.PlaitError, match=words):
        mistake()


def test_asarray():
    assert C.asarray([[1, 2]], np.float32).dtype == np.float32
    assert C.asarray(C.asvalue(C.input_variable(2), A)).tolist() == C.asarray(C.constant(A)).tolist() == A.tolist()


def test_devices():
    assert C.all_devices() == (C.cpu(),) == (C.use_default_device(),)
    assert (C.cpu().type(), C.cpu().id(), C.cpu().is_locked()) == (C.DeviceKind.CPU, 0, False)
    for call in (lambda: C.gpu(0), lambda: C.get_gpu_properties(C.cpu())):
        with pytest.raises(ValueError, match="GPU"):
            call()
    C.set_excluded_devices([C.cpu()])
    refused = not C.try_set_default_device(C.cpu())
    C.set_excluded_devices([])
    assert refused
    assert C.try_set_default_device(C.cpu())
    assert not C.try_set_default_device(C.cpu(), acquire_device_lock=True)
