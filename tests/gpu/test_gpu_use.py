"""Choosing a device, where values live, what a step waits for, and failures."""

import copy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import plait as P
from plait._src.cli.commands import main
from plait._src.engine.backends.cuda import cards, linking, locks, nvrtc
from plait._src.engine.runtime.devices import card_of
from plait._src.model.graph.initializers import restart_seeds
from support.dlpack import needs_writable_dlpack


def noisy_adam(weights):
    return P.adam(weights, 0.02, 0.9, gaussian_noise_injection_std_dev=1e-3)


class Task:
    """Two that are made alike train alike."""

    def __init__(self, learn=noisy_adam, writers=None):
        restart_seeds(1)
        self.x = P.sequence.input_variable(3)
        self.model = P.layers.Dense(1)(P.layers.Dropout(0.2)(P.layers.Recurrence(P.layers.RNNStep(8))(self.x)))
        loss = P.squared_error(self.model, P.reduce_sum(self.x))
        self.trainer = P.Trainer(self.model, (loss, loss), learn(self.model.parameters), writers)

    def batch(self, number):
        rng = np.random.default_rng(number)
        return {self.x: [rng.normal(size=(n, 3)) for n in rng.integers(1, 5, 2 + number % 3)]}

    def train(self, numbers, device=None):
        for number in numbers:
            self.trainer.train_minibatch(self.batch(number), device=device)
        return self

    def assert_like(self, other):
        for ours, theirs in zip(self.model.parameters, other.model.parameters, strict=True):
            np.testing.assert_allclose(ours.value, theirs.value, atol=2e-5)
        loss = other.trainer.previous_minibatch_loss_average
        assert self.trainer.previous_minibatch_loss_average == pytest.approx(loss, rel=1e-4)


class Halving(P.learners.UserLearner):
    def update(self, gradients, samples, sweep_end):
        for parameter, gradient in gradients.items():
            parameter.value = parameter.value - 0.01 * gradient.asarray()
        return True


def with_memory(weights):
    def update(parameters, gradients):
        speeds = [P.constant(0, x.shape) for x in parameters]
        steps = zip(parameters, gradients, speeds, strict=True)
        return P.combine([P.assign(x, x - 0.01 * P.assign(v, 0.5 * v + g)) for x, g, v in steps])

    return P.universal(update, weights)


LEARNERS = [noisy_adam, with_memory, lambda weights: Halving(weights, P.learning_parameter_schedule(0.01))]


@pytest.mark.parametrize("learn", LEARNERS)
def test_training_may_move_between_devices_and_resume_on_either(learn, gpu, tmp_path):
    expected, moving = Task(learn).train(range(7)), Task(learn)
    moving.train([0, 1], gpu).train([2]).train([3], gpu)
    moving.trainer.save_checkpoint(tmp_path / "saved")
    moving.train([9], gpu).trainer.restore_from_checkpoint(tmp_path / "saved")
    moving.train([4, 5, 6], gpu).assert_like(expected)
    resumed = Task(learn)
    resumed.trainer.restore_from_checkpoint(tmp_path / "saved")
    resumed.train([4, 5, 6]).assert_like(expected)


def test_two_cards_pass_parameters_between_them(emulator):
    Task().train([0], P.gpu(0)).train([1], P.gpu(1)).train([2], P.gpu(0)).assert_like(Task().train(range(3)))


@needs_writable_dlpack
def test_the_host_sees_and_changes_parameters_that_are_on_the_card(gpu, tmp_path):
    expected, task = Task().train([0]), Task().train([0], gpu)
    np.testing.assert_allclose(
        copy.deepcopy(task.model.parameters[0]).value, expected.model.parameters[0].value, atol=1e-5
    )
    for twin, device in ((expected, None), (task, gpu)):
        twin.train([1], device).model.parameters[0].value *= 2
        shared = np.from_dlpack(twin.train([2], device).model.parameters[1])
        twin.train([3], device)
        shared *= 0.5
        twin.train([4], device)
    task.model.save(tmp_path / "model")
    data = task.batch(0)[task.x]
    np.testing.assert_allclose(P.load_model(tmp_path / "model")(data)[0], expected.model(data)[0], atol=1e-4)
    task.assert_like(expected)


@pytest.mark.parametrize("method", ["clone", "freeze"])
def test_a_clone_starts_from_the_values_on_the_card(gpu, method):
    expected, task = Task().train([0]), Task().train([0], gpu)
    twin = task.model.clone(method)
    data = task.batch(0)[task.x]
    np.testing.assert_allclose(twin(data)[0], expected.model(data)[0], atol=1e-4)


def test_a_clone_goes_on_from_the_draws_made_on_the_card(gpu):
    noise = P.random.uniform((5,), seed=1)
    first = noise.eval(device=gpu)
    second = noise.clone("share").eval(device=gpu)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(second, noise.eval(device=gpu))


def test_a_step_waits_only_when_a_value_is_read(emulator):
    printer = P.logging.ProgressPrinter(6)
    task = Task(writers=printer).train([0], P.gpu(0))
    emulator.counts.clear()
    compiled = nvrtc.statistics.total()
    task.train(range(1, 5), P.gpu(0))
    assert task.trainer.previous_minibatch_sample_count == sum(map(len, task.batch(4)[task.x]))
    assert emulator.counts["waits"] == 0 and emulator.counts["launches"]
    assert nvrtc.statistics.total() == compiled, "new lengths compile nothing"
    task.train([5], P.gpu(0))
    assert emulator.counts["waits"] > 0
    twin = P.logging.ProgressPrinter(6)
    Task(writers=twin).train(range(6)).assert_like(task)
    assert printer._training_tally.now == pytest.approx(twin._training_tally.now, rel=1e-4)


def test_parameters_and_values_are_uploaded_once(emulator):
    x = P.input_variable(300)
    model = P.layers.Dense(50)(x)
    assert P.try_set_default_device(P.gpu(0))
    data = np.ones((40, 300), np.float32)
    value = P.Value.create(x, data)
    first = model.eval(value)
    data[...] = 0
    emulator.counts["uploaded"] = 0
    np.testing.assert_array_equal(model.eval(value), first)
    assert emulator.counts["uploaded"] < 2000


def test_threads_share_a_card(gpu):
    x = P.input_variable(4)
    model = P.layers.Dense(3, P.tanh)(x)
    data = np.random.default_rng(0).normal(size=(8, 2, 4))
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda batch: model.eval(batch, device=gpu), data))
    np.testing.assert_allclose(results, [model.eval(batch) for batch in data], atol=1e-6)


def test_an_interrupt_waits_for_the_update(emulator, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    task = Task().train([0], P.gpu(0))
    launch = cards.Card.launch

    def interrupting(*given):
        if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            signal.raise_signal(signal.SIGINT)
        launch(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cards.Card, "launch", interrupting)
        task.model.parameters[0].value = task.model.parameters[0].value
        task.train([1], P.gpu(0))
    for ours, theirs in zip(task.model.parameters, Task().train([0, 1]).model.parameters, strict=True):
        np.testing.assert_allclose(ours.value, theirs.value, atol=2e-5)


def test_a_mistake_in_the_data_is_reported_at_its_line(gpu):
    x = P.input_variable(())
    picked = P.gather(P.parameter((3, 2)), 2 * x)
    with pytest.raises(P.DataError, match=r"index 4, but there are only 3(.|\n)*test_gpu_use.py"):
        picked.eval([[2.0]], device=gpu)


def test_the_profile_and_the_explanation(gpu, tmp_path):
    task = Task().train([0], gpu)
    with P.debugging.Profile() as profile:
        task.train([1], gpu)
    assert "test_gpu_use.py" in str(profile)
    task.model.save(tmp_path / "model")
    text = CliRunner().invoke(main, ["explain", str(tmp_path / "model"), "--gpu", "0"]).output
    assert "one launch, with a block of 64 threads for each sequence" in text


def test_devices(emulator):
    assert P.all_devices() == (P.gpu(0), P.gpu(1), P.cpu()) and P.use_default_device() == P.cpu()
    assert repr(P.gpu(1)) == "GPU[1] Emulated" and P.gpu(1).type() == P.DeviceKind.GPU
    assert P.get_gpu_properties(P.gpu(1)) == P.GPUProperties(1, "Emulated", 9, 0, 512, 2048)
    P.set_excluded_devices([P.cpu(), P.gpu(0)])
    assert not P.try_set_default_device(P.gpu(0)) and P.use_default_device() == P.gpu(1)
    with pytest.raises(ValueError, match=r"no GPU 2\n  They are numbered from 0 to 1"):
        P.gpu(2)
    with pytest.raises(ValueError, match="tf32, float32 or bfloat16"):
        P.set_gpu_precision("float16")


def test_a_lock_lasts_until_the_next_choice(emulator, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    elsewhere = locks.try_to_lock(card_of(P.gpu(0)))
    assert P.gpu(0).is_locked() and not P.try_set_default_device(P.gpu(0), True)
    assert all(P.try_set_default_device(P.gpu(1), True) for _ in range(2)) and P.gpu(1).is_locked()
    elsewhere.release()
    assert P.try_set_default_device(P.cpu()) and not any(device.is_locked() for device in P.all_devices())


def test_sparse_gradients_are_summed_in_the_order_of_the_data(gpu):
    x = P.input_variable(3, is_sparse=True)
    scale = P.input_variable(())
    table = P.parameter((3, 40))
    data = {x: P.Value.one_hot([1] * 700, 3), scale: np.float32([2**60] + [1] * 697 + [-(2**60), 5])}
    assert ((x @ table * scale).grad(data, [table], device=gpu) == np.float32([[0], [5], [0]])).all()


def test_exhausted_memory_is_reported_and_survived(emulator):
    x = P.input_variable(1000)
    model = P.reduce_sum(P.tanh(P.reshape(x, (1000, 1)) * x) @ P.parameter((1000, 2), 1))
    with pytest.raises(P.DeviceError, match=r"GPU 0 \(Emulated, 2 GiB\) is out of memory(.|\n)*smaller minibatch"):
        model.eval(np.ones((600, 1000)), device=P.gpu(0))
    assert P.abs(x).eval(-np.ones((1, 1000)), device=P.gpu(0)).sum() == 1000


def test_a_loop_that_cannot_be_resident_is_not_launched(emulator, monkeypatch):
    monkeypatch.setattr(emulator.driver, "occupancyMaxActiveBlocksPerMultiprocessor", lambda *_: 0)
    with pytest.raises(P.DeviceError, match="has room for 0"):
        Task().train([0], P.gpu(0))
    assert not emulator.counts["cooperative launches"]


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert P.all_devices() == (P.cpu(),)
    monkeypatch.setenv("PLAIT_BACKEND", "cuda")
    with pytest.raises(ValueError, match=r"no GPU 0\n  CuPy is not installed. Install Plait's cuda extra"):
        P.abs(P.input_variable(1)).eval([[1.0]])


def test_a_guest_gets_its_results_on_its_own_stream_and_in_its_own_memory(emulator):
    expected = Task().train(range(4))
    task = Task().train([0], P.gpu(0))
    given = []

    def allocate(shape, dtype):
        memory = emulator.alloc(int(np.prod(shape)) * dtype.itemsize)
        given.append(memory)
        return memory.ptr, memory

    streams = [emulator.Stream(non_blocking=True) for _ in range(2)]
    for number, stream in enumerate(streams, 1):
        token = cards.guest.set(cards.Guest(stream.ptr, allocate))
        task.train([number], P.gpu(0))
        cards.guest.reset(token)
        assert stream._queue and len(given) == number
    task.train([3], P.gpu(0)).assert_like(expected)


def test_launches_that_recur_are_replayed(gpu, monkeypatch):
    graphs = []
    record = cards.Card.record_graph

    def record_and_keep(card, launch):
        graphs.append(record(card, launch))
        return graphs[-1]

    monkeypatch.setattr(cards.Card, "record_graph", record_and_keep)
    monkeypatch.setattr(linking, "_USES_WORTH_A_GRAPH", 2)
    Task().train([0, 1] * 6, gpu).assert_like(Task().train([0, 1] * 6))
    assert graphs


@pytest.mark.parametrize(("status", "message"), [("ALLOC_FAILED", "out of memory"), ("NOT_SUPPORTED", "cuBLAS says")])
def test_the_errors_of_cublas_are_device_errors(status, message, emulator, monkeypatch):
    def fail(*_):
        raise emulator.CUBLASError(f"CUBLAS_STATUS_{status}")

    monkeypatch.setattr(emulator.cublas, "gemmEx", fail)
    with pytest.raises(P.DeviceError, match=message):
        P.layers.Dense(2)(P.input_variable(5000)).eval(np.ones((2, 5000)), device=P.gpu(0))
