import copy
import inspect
import json

import numpy as np
import pytest
import scipy.sparse
from readers.writers import read_all, save, sequences

import plait as C
from plait._src.model.layers.typing import Sequence, Tensor
from plait.io import CTFDeserializer, MinibatchSource, MinibatchSourceFromData, StreamDef, StreamInformation

FEW, MANY = [3, 1, 5, 2, 4], [1 + n * 7 % 5 for n in range(40)]


def counting(lengths=FEW, **options):
    """Step t of sequence n holds 10n + t."""
    text = "".join(f"{n} |x {10 * n + t} |y {t}:1\n" for n, length in enumerate(lengths) for t in range(length))
    streams = {"x": StreamDef("x", 1), "y": StreamDef("y", 5, is_sparse=True)}
    return MinibatchSource(CTFDeserializer(save("data.ctf", text), streams), **options)


def take(source, size, **options):
    minibatch = source.next_minibatch(size, **options)
    return [np.ravel(x).astype(int).tolist() for x in minibatch[source["x"]].as_sequences()] if minibatch else []


def drain(source, size, **options):
    return list(iter(lambda: take(source, size, **options), []))


def firsts(minibatches):
    return [[x[0] // 10 for x in minibatch] for minibatch in minibatches]


@pytest.mark.parametrize(
    ("options", "size", "expected"),
    [  # The first four are recorded from CNTK 2.7.
        ({"max_samples": 6}, 4, [[0, 1], [2]]),
        ({"max_samples": 6}, 40, [[0, 1, 2]]),
        ({"max_samples": 2}, 40, [[0]]),
        ({"max_samples": 10}, 5, [[0, 1], [2], [3]]),
        ({"max_sweeps": 2}, 9, [[0, 1, 2], [3, 4, 0], [1, 2, 3], [4]]),
        ({"max_samples": C.io.FULL_DATA_SWEEP}, C.io.INFINITELY_REPEAT, [[0, 1, 2, 3, 4]]),
    ],
)
def test_sizes_count_samples(options, size, expected, small_chunks):
    assert firsts(drain(counting(randomize=False, **options), size)) == expected


def test_a_sequence_counts_as_its_longest_stream():
    text = "0 |x 1 |y 1\n0 |y 1\n0 |y 1\n1 |x 1 |y 1\n1 |x 1\n1 |x 1\n"
    source = MinibatchSource(CTFDeserializer(save("data.ctf", text), {name: StreamDef(name, 1) for name in "xy"}))
    assert len(take(source, 8)) == 2  # Recorded from CNTK 2.7.
    assert all(type(entry) is int for entry in source.get_checkpoint_state().values())


def test_a_minibatch_describes_itself():
    source, x = counting(randomize=False), C.sequence.input_variable(1)
    first, second = (source.next_minibatch(9, {x: source.streams.x})[x] for _ in range(2))
    assert (first.num_samples, first.num_sequences, len(first), first.shape) == (9, 3, 3, (3, 5, 1))
    assert (first.end_of_sweep, second.end_of_sweep, first.is_sparse) == (False, True, False)
    assert second.mask.tolist() == [[2, 1, 0, 0], [2, 1, 1, 1], [2, 1, 1, 0]]
    assert source.is_infinite()
    assert [(x.name, x.sample_shape) for x in source.stream_infos()] == [("x", (1,)), ("y", (5,))]
    with pytest.raises(C.DataError, match="no stream is named 'z'; there are 'x', 'y'"):
        source.stream_info("z")


WINDOWS = [
    {},
    {"randomization_window_in_chunks": 3},
    {"randomization_window_in_samples": 20},
    {"randomization_window_in_chunks": 2, "frame_mode": True},
]


@pytest.mark.parametrize("options", WINDOWS)
def test_each_sweep_is_a_new_order_of_everything(options, small_chunks):
    def order(**more):
        return [n for minibatch in drain(counting(MANY, **options, **more), 11) for x in minibatch for n in x]

    both, everything = order(max_sweeps=2), order(max_sweeps=1, randomize=False)
    first, second = both[: len(everything)], both[len(everything) :]
    assert sorted(first) == sorted(second) == everything != first != second
    assert order(max_sweeps=1, randomization_seed=1) == second


@pytest.mark.parametrize("options", [*WINDOWS, {"randomize": False}, {"truncation_length": 2}])
def test_a_checkpoint_resumes_anywhere(options, small_chunks):
    source, states, minibatches = counting(MANY, max_sweeps=4, **options), [], []
    while not minibatches or minibatches[-1]:
        states.append(source.get_checkpoint_state())
        minibatches.append(take(source, 13))
    for n in [*range(0, len(states), 5), len(states) - 1]:
        fresh = counting(MANY, max_sweeps=4, **options)
        fresh.restore_from_checkpoint(states[n])
        # CNTK's checkpoints hold only the position.
        only_position = {"minibatchSourcePosition": states[n]["minibatchSourcePosition"]}
        source.current_position = states[n] if "truncation_length" in options else only_position
        assert drain(fresh, 13) == drain(source, 13) == minibatches[n:-1]


@pytest.mark.parametrize("options", [{}, {"truncation_length": 2}])
def test_partitions_share_out_each_minibatch(options, small_chunks):
    whole = drain(counting(MANY, max_sweeps=1, **options), 18)
    parts = [
        drain(counting(MANY, max_sweeps=1, **options), 18, num_data_partitions=3, partition_index=n) for n in range(3)
    ]
    for n, minibatch in enumerate(whole):
        assert sorted(x for part in parts for each in part[n : n + 1] for x in each) == sorted(minibatch)


def test_truncation_keeps_each_sequence_in_its_slot():
    source, seen = counting(randomize=False, max_sweeps=1, truncation_length=2), []
    while minibatch := source.next_minibatch(4):
        data = minibatch[source.streams.x]
        seen.append(([x.ravel().tolist() for x in data.as_sequences()], data.mask[:, 0].tolist(), data.end_of_sweep))
    assert seen == [
        ([[0, 1], [10]], [2, 2], False),
        ([[2], [20, 21]], [1, 2], False),
        ([[30, 31], [22, 23]], [2, 1], False),
        ([[40, 41], [24]], [2, 1], False),
        ([[42, 43]], [1], True),
    ]


def test_a_recurrence_continues_across_truncated_minibatches(small_chunks):
    source, x = counting(MANY, max_sweeps=1, truncation_length=2), C.sequence.input_variable(1)
    total, found = C.layers.Recurrence(C.plus)(x), {}
    for size in [6, 10] + [14] * 20:
        if minibatch := source.next_minibatch(size, {x: source.streams.x}):
            steps, totals = np.concatenate(minibatch[x].as_sequences()), np.concatenate(total.eval(minibatch))
            found.update(zip(steps.ravel(), totals.ravel(), strict=True))
    assert found == {
        10 * n + t: sum(range(10 * n, 10 * n + t + 1)) for n, length in enumerate(MANY) for t in range(length)
    }


def test_files_are_joined_by_key(small_chunks):
    def deserializer(name, keys, **options):
        text = "".join(f"{key} |{name} {key}\n" * (2 if name == "x" else 1) for key in keys)
        return CTFDeserializer(save(name, text), {name: StreamDef(name, 1, **options)})

    pair = [deserializer("x", range(30)), deserializer("y", range(40, 0, -2), defines_mb_size=True)]
    with pytest.raises(C.DataError, match=r"(?s)y lacks the sequence '0' of x.*set max_errors"):
        read_all(C, pair)
    tolerant = {"max_errors": 16, "trace_level": 0}
    found = read_all(C, pair, **tolerant)
    assert found == {"x": [[[n]] * 2 for n in range(2, 30, 2)], "y": [[[n]] for n in range(2, 30, 2)]}
    assert len(take(MinibatchSource(pair, **tolerant), 5)) == 5
    with pytest.raises(C.DataError, match=r"frame_mode needs .* the sequence '0' has 2 for 'x', 1 for 'z'"):
        read_all(C, [pair[0], deserializer("z", range(30))], frame_mode=True)
    with pytest.raises(C.DataError, match="two sequences have the key '1'"):
        read_all(C, [pair[0], deserializer("z", [1, 2, 1])])
    with pytest.raises(C.DataError, match="no usable sequence in x and z"):
        read_all(C, [pair[0], deserializer("z", [99])], max_errors=30, trace_level=0)


def test_lines_without_ids_are_joined_by_number(small_chunks):
    texts = {"x": "".join(f"|x {n}\n\n" for n in range(50)), "y": "".join(f"|y {n}.000\n" for n in range(50))}
    source = MinibatchSource([CTFDeserializer(save(x, texts[x]), {x: StreamDef(x, 1)}) for x in texts])
    x, y = (data.asarray().ravel().tolist() for data in source.next_minibatch(50).values())
    assert x == y != sorted(x) == list(range(50))


@pytest.mark.parametrize(
    "options",
    [
        {"max_samples": 1, "max_sweeps": 1},
        {"frame_mode": True, "truncation_length": 2},
        {"randomization_window_in_chunks": 2, "randomization_window_in_samples": 2},
        {"max_errors": -1},
    ],
)
def test_settings_that_cannot_work(options):
    with pytest.raises(C.ArgumentError):
        counting(**options)


class Chunks(C.io.UserDeserializer):
    def __init__(self, chunks):
        super().__init__()
        self.chunks = chunks

    def stream_infos(self):
        return [StreamInformation("x", 0, "dense", np.float64, (1,)), StreamInformation("y", 1, "sparse", "f", (2,))]

    def num_chunks(self):
        return len(self.chunks)

    def get_chunk(self, chunk_id):
        return dict(zip("xy", self.chunks[chunk_id], strict=False))


def test_a_user_deserializer():
    eye, none = scipy.sparse.eye(2, format="csr"), ([], [])
    chunks = [none, (np.array([[1], [2]]), eye), none, ([np.array([[3], [4]])], [eye[1]]), none]
    expected = {"x": [[[1]], [[2]], [[3], [4]]], "y": [[[1, 0]], [[0, 1]], [[0, 1]]]}
    assert read_all(C, Chunks(chunks)) == expected
    source = MinibatchSource(Chunks(chunks), randomize=False)
    assert [source.next_minibatch(2)[source["x"]].end_of_sweep for _ in range(4)] == [False, True] * 2
    for chunk, words in [
        ([[[1]]], "entry for the stream 'y'"),
        ([[[1]], eye], "1 for 'x', 2 for 'y'"),
        ([eye, eye], "fit"),
    ]:
        with pytest.raises(C.DataError, match=rf"Chunks.get_chunk\(5\).*{words}"):
            read_all(C, Chunks([*chunks, chunk]))


def test_a_user_source():
    class Ones(C.io.UserMinibatchSource):
        def stream_infos(self):
            return [StreamInformation("x", 0, "dense", np.float32, (1,))]

    source = Ones()
    assert source["x"] == source.streams.x == source.stream_info("x")
    assert (source.get_checkpoint_state(), source.is_infinite()) == ({}, False)
    for call in (lambda: source.next_minibatch(1, 1, 0), lambda: source.restore_from_checkpoint({"at": 1})):
        with pytest.raises(NotImplementedError, match="Ones"):
            call()


def test_samples_from_memory():
    x = np.arange(10.0).reshape(5, 2)
    source = MinibatchSourceFromData({"x": x, "y": C.Value(scipy.sparse.csr_matrix(x))}, max_samples=7)
    seen = []
    while minibatch := source.next_minibatch(3):
        dense, sparse = minibatch.values()
        assert dense.asarray().tolist() == sparse.asarray().toarray().tolist()
        seen.append((dense.asarray()[:, 0].tolist(), dense.end_of_sweep))
    assert seen == [([0, 2, 4], False), ([6, 8], True), ([0, 2], True)]
    source.restore_from_checkpoint({"cursor": 1, "total_num_samples": 1})
    assert source.next_minibatch(4, 2, 1)[source["x"]].asarray()[:, 0].tolist() == [4, 8]
    assert source.get_checkpoint_state() == {"cursor": 0, "total_num_samples": 5}
    with pytest.raises(C.ArgumentError, match="5 for 'x', 2 for 'y'"):
        MinibatchSourceFromData({"x": x, "y": x[:2]})


def test_sequences_from_memory():
    data = [np.full((length, 1), n, "f") for n, length in enumerate(FEW)]
    source = MinibatchSourceFromData({"x": (data, Sequence[Tensor[1]])}, C.io.FULL_DATA_SWEEP)
    assert drain(source, 4) == [[[0, 0, 0], [1]], [[2] * 5], [[3, 3]], [[4] * 4]]
    source = MinibatchSourceFromData({"x": C.Value.one_hot([[1], [0, 1]], 2)})
    assert sequences(C, source.next_minibatch(9)[source["x"]]) == [[[0, 1]], [[1, 0], [0, 1]]]


def test_special_limits_show_their_names_in_signatures_and_are_otherwise_numbers():
    assert "max_samples: 'int' = INFINITELY_REPEAT" in str(inspect.signature(MinibatchSource))
    for name, number in ("INFINITELY_REPEAT", 2**64 - 1), ("FULL_DATA_SWEEP", 2**64 - 2):
        limit = getattr(C.io, name)
        assert limit == number and repr(limit) == repr(copy.deepcopy(limit)) == name
        assert str(limit) == f"{limit}" == f"{limit:d}" == json.dumps(limit) == str(number)
