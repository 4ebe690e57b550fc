"""What can be tested in one process."""

import os
import subprocess
import sys

import numpy as np
import pytest

import plait as P
from plait._src.data.shares import owners
from plait._src.engine.runtime import devices, workers
from plait._src.training.parallel.quantizing import BITS, RUN, QuantizedSum, decode, encode


@pytest.mark.parametrize("bits", BITS)
def test_codes_give_the_nearest_level(bits):
    runs = np.random.default_rng(0).normal(size=(5, RUN)).astype("f4")
    runs[0], runs[1], runs[2] = 0, 3, -abs(runs[2])
    rows = encode(runs, bits)
    assert rows.shape == (5, 8 + RUN * bits // 8)
    for run, found in zip(runs, decode(rows, bits), strict=True):
        if bits == 1:
            np.testing.assert_allclose(found, [run[(run > 0) == (x > 0)].mean() for x in run], rtol=1e-5)
        else:
            assert abs(found - run).max() <= np.ptp(run) / (2**bits - 1) / 2 + 1e-6


@pytest.mark.parametrize("bits, dtype", [(1, "f4"), (1, "f8"), (2, "f4")])
def test_rounding_loses_nothing_in_the_end(bits, dtype, monkeypatch):
    monkeypatch.setattr("plait._src.training.parallel.quantizing.BUCKET", 2 * RUN)
    gradients, flat = np.random.default_rng(0).normal(size=(200, 3 * RUN)), np.zeros(3 * RUN, dtype)
    quantized, delivered = QuantizedSum(flat, bits, workers.Workers()), 0.0
    for gradient in gradients:
        flat[...] = gradient
        quantized.add_up()
        assert len(set(flat[:RUN])) <= 2**bits
        delivered += flat
    quantized.add_up_errors()
    assert flat.std() < 3
    np.testing.assert_allclose(delivered + flat, gradients.sum(0), atol=1e-3)


@pytest.mark.parametrize("count", [2, 3, 8])
def test_ragged_shares_are_nearly_equal(count):
    lengths = np.random.default_rng(0).integers(20, 101, 64)
    data = {"x": [np.full((length, 1), n, "f4") for n, length in enumerate(lengths)]}
    shares = [P.io.MinibatchSourceFromData(data).next_minibatch(10**6, count, n).popitem()[1] for n in range(count)]
    assert sorted(x[0, 0] for share in shares for x in share.as_sequences()) == list(range(64))
    assert np.ptp([share.num_samples for share in shares]) <= 25
    assert owners(np.ones(5, int), 2).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    "processors, quota, setting, threads",
    [
        ([range(8)] * 2, 8, "", "4"),
        ([range(8)] * 2, 4, "", "2"),
        ([range(2)] * 3, 2, "", "1"),
        ([range(4), range(4, 8)], 4, "", "4"),
        ([range(8)] * 2, 8, "7", "7"),
    ],
)
def test_workers_share_the_cores_of_a_machine(processors, quota, setting, threads, monkeypatch):
    monkeypatch.setattr(workers, "usable_processors", lambda: quota)
    monkeypatch.setenv("PLAIT_THREADS", setting)
    workers.share_machine(1, processors)
    assert os.environ["PLAIT_THREADS"] == threads


def test_workers_take_the_gpus_in_turn(monkeypatch):
    gpus, chosen = [P.DeviceDescriptor(devices.DeviceKind.GPU, n) for n in range(2)], []
    monkeypatch.setenv("PLAIT_THREADS", "1")
    monkeypatch.setattr(devices, "all_devices", lambda: (*gpus, P.cpu()))
    monkeypatch.setattr(devices, "try_set_default_device", lambda device: chosen.append(device.id()) or True)
    for place in range(3):
        workers.share_machine(place, [range(2)] * 3)
    assert chosen == [0, 1, 0]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda learner: P.data_parallel_distributed_learner(learner, 2, 1),
        lambda learner: P.block_momentum_distributed_learner(learner, 4, reset_sgd_momentum_after_aggregation=False),
        lambda learner: P.model_averaging_distributed_learner(learner, 4, distributed_after=3),
    ],
)
def test_alone_each_method_is_its_learner(wrap, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    P.cntk_py.use_sparse_gradient_aggregation_in_data_parallel_sgd(False)
    x, weights = P.input_variable(2), [P.parameter(2, 1) for _ in range(2)]
    learners = [P.momentum_sgd([each], 0.1, 0.5) for each in weights]
    learners[1] = wrap(learners[1])
    learners[1].set_as_metric_aggregator()
    for weight, learner in zip(weights, learners, strict=True):
        trainer = P.Trainer(None, P.reduce_sum(P.square(x * weight)), learner)
        assert [trainer.train_minibatch(np.ones((3, 2), "f4")) for _ in range(5)] == [True] * 5
    np.testing.assert_allclose(weights[1].value, weights[0].value, rtol=1e-6)


def test_block_momentum_resets_the_learners_momentum(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    x, weight = P.input_variable(1), P.parameter(1, 0)
    learner = P.block_momentum_distributed_learner(P.momentum_sgd([weight], 1, 0.5, False), 2)
    trainer = P.Trainer(None, -x * weight, learner)
    for _ in range(4):
        trainer.train_minibatch([[1]])
    assert weight.value == 2 * (1 + 1.5)


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda x: P.data_parallel_distributed_learner(x, num_quantization_bits=3), "1, 2, 4, 8, 16 or 32, not 3"),
        (lambda x: P.data_parallel_distributed_learner(x, -1), "distributed_after must be"),
        (lambda x: P.data_parallel_distributed_learner(x, 0, 32, True), "use_async_buffered_parameter_update"),
        (lambda x: P.data_parallel_distributed_learner([x]), "is not a learner"),
        (lambda x: P.block_momentum_distributed_learner(x, 0), "block_size must be at least one"),
        (lambda x: P.block_momentum_distributed_learner(x, 9, -1), "block_momentum_as_time_constant must be"),
        (lambda x: P.block_momentum_distributed_learner(x, 9, block_learning_rate="1"), "block_learning_rate must"),
        (lambda x: P.model_averaging_distributed_learner(x, 2.5), "block_size must be a whole number"),
    ],
)
def test_wrong_settings_are_refused_by_name(make, words):
    with pytest.raises(P.PlaitError, match=words):
        make(P.sgd([P.parameter(1)], 1))


@pytest.mark.parametrize(("system", "library"), [("Linux", "pip install mpich"), ("Windows", "Microsoft MPI")])
def test_a_launched_process_without_mpi_names_the_extra_and_a_library(system, library):
    script = f"""
import platform, sys, plait
assert "mpi4py" not in sys.modules
sys.modules["mpi4py"] = None
platform.system = lambda: {system!r}
plait.mpi_communicator()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PMI_SIZE": "2"}, capture_output=True, text=True
    )
    assert done.returncode and 'pip install "plait[mpi]"' in done.stderr and library in done.stderr
