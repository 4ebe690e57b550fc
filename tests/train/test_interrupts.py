"""Wherever Ctrl-C strikes a training step, the minibatch is applied and counted wholly or not at all."""

import gc
import itertools
import linecache
import signal
import sys
import threading

import numpy as np
import pytest

import plait as P
from plait._src.base import interrupts
from plait._src.model.graph.facts import nodes_behind
from plait._src.model.graph.node import draws_made

SIGNALS = signal.SIGINT, signal.SIGTERM


class Alarm(Exception):
    """A handler may raise anything."""


def alarm(*_):
    raise Alarm


@pytest.fixture(autouse=True)
def handlers():
    before = [signal.signal(number, alarm) for number in SIGNALS]
    yield
    for number, handler in zip(SIGNALS, before, strict=True):
        signal.signal(number, handler)


class Halves(P.UserLearner):
    def update(self, gradients, samples, sweep_end):
        for parameter, gradient in gradients.items():
            parameter.value -= gradient * self.learning_rate() / 2
            parameter.value -= gradient * self.learning_rate() / 2


class Run:
    """It has all that a step changes. Every number in its state depends on how many minibatches it has had."""

    def __init__(self, second_learner, wrap=lambda learner: learner, continues=False):
        P.cntk_py.reset_random_seed(1)
        self.x, first, second = P.sequence.input_variable(2), P.layers.Dense(2), P.layers.BatchNormalization()
        hidden = P.dropout(second(first(self.x)), 0.25)
        self.loss = P.squared_error(hidden, P.sequence.past_value(self.x))
        self.writers, self.continues = [P.logging.ProgressWriter(2), P.logging.ProgressWriter()], continues
        rates = P.learning_parameter_schedule(np.linspace(0.01, 0.001, 3000), epoch_size=1)
        self.learners = [P.sgd(first.parameters, rates), second_learner(second.parameters, rates)]
        self.trainer = P.Trainer(None, (self.loss, self.loss), list(map(wrap, self.learners)), self.writers)
        self.draws = [draws_made(node) for node in nodes_behind([hidden.output]) if hasattr(node.operation, "seed")]
        for _ in range(2):
            self.trainer.train_minibatch(self.minibatch())

    def minibatch(self):
        seen = self.trainer.total_number_of_samples_seen
        starts = [not seen] if self.continues else None
        return {self.x: P.Value.create(self.x, [np.sin(np.arange(seen, seen + 6, dtype="f4")).reshape(3, 2)], starts)}

    def state(self):
        return (
            [x.value.tolist() for x in (*self.loss.parameters, *self.loss.constants)],
            [x.read().item() for x in self.draws],
            [(learner._seen, learner.learning_rate()) for learner in self.learners],
            [(writer.total_training_updates(), writer._training_tally.now) for writer in self.writers],
            self.trainer.previous_minibatch_loss_average,
        )


def strike_at(moment, strike, work, containing=""):
    """Call `strike` at one of the lines, calls and returns of `work`, and say whether there were so many."""
    moments, has_struck = itertools.count(), False

    def trace(frame, event, argument):
        nonlocal has_struck
        if frame.f_code.co_filename.endswith("functools.py"):
            return None
        # The interpreter lets no signal come between the end of a `with` block and the release of its lock.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
        if containing in line and not line.startswith("with ") and next(moments) == moment:
            has_struck = True
            sys.settrace(None)
            strike()
        return trace

    previous = sys.gettrace()
    gc.disable()  # Python drops what is raised in the collector's callbacks.
    try:
        sys.settrace(trace)
        work()
    except Alarm:
        return True
    finally:
        sys.settrace(previous)
        gc.enable()
    assert not has_struck, "the interrupt was lost"
    return False


def check_every_moment(run, unbroken, strike, stride=1):
    outcomes = set()
    for moment in itertools.count(0, stride):
        data, before = run.minibatch(), run.trainer.total_number_of_samples_seen
        has_struck = strike_at(moment, strike, lambda data=data: run.trainer.train_minibatch(data, is_sweep_end=True))
        outcomes.add((has_struck, is_counted := run.trainer.total_number_of_samples_seen > before))
        if is_counted:
            unbroken.trainer.train_minibatch(unbroken.minibatch(), is_sweep_end=True)
        assert run.state() == unbroken.state(), moment
        assert list(map(signal.getsignal, SIGNALS)) == [alarm, alarm]
        if not has_struck:
            break
    assert len(outcomes) == 3


@pytest.mark.parametrize("continues, stride", [(False, 1), (True, 7)])
def test_an_exception_at_any_line_of_a_compiled_step(continues, stride):
    check_every_moment(Run(P.adam, continues=continues), Run(P.adam, continues=continues), alarm, stride)


def test_a_signal_at_any_line_of_an_interpreted_update(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    x, weights = P.input_variable(1), [P.parameter(1, 0), P.parameter(1, 0)]
    trainer, data = P.Trainer(None, -x * weights[0] - x * weights[1], P.sgd(weights, 1)), P.Value.create(x, [[1]])
    trainer.train_minibatch(data)
    strike, step = lambda: signal.raise_signal(signal.SIGINT), lambda: trainer.train_minibatch(data)
    for moment in range(3):
        assert strike_at(moment, strike, step, containing="inputs[position][...] =")
        assert weights[0].value == weights[1].value == trainer.total_number_of_samples_seen, moment


def test_a_signal_at_any_line_of_a_step_with_updates_in_python():
    def blocks(learner):
        return P.model_averaging_distributed_learner(learner, 3)

    for wrap, stride in (lambda learner: learner, 3), (blocks, 11):
        check_every_moment(Run(Halves, wrap), Run(Halves, wrap), lambda: signal.raise_signal(signal.SIGTERM), stride)


def test_a_signal_at_any_line_of_a_learners_own_update():
    weight = P.parameter(1, 0)
    learner = P.sgd([weight], 1)
    learner.update({weight: [-1]}, 1)
    for moment in itertools.count():
        if not strike_at(moment, lambda: signal.raise_signal(signal.SIGINT), lambda: learner.update({weight: [-1]}, 1)):
            break
        assert weight.value == learner.total_number_of_samples_seen(), moment
    assert weight.value > 10


def test_a_checkpoint_saved_after_an_interrupt_resumes_exactly(tmp_path, monkeypatch):
    """The interrupts come just before and just after the native call."""
    unbroken = Run(P.adam, continues=True)
    for _ in range(3):
        unbroken.trainer.train_minibatch(unbroken.minibatch())
    for place in "begin_change", "end_change":
        broken, resumed = Run(P.adam, continues=True), Run(P.adam, continues=True)
        data = broken.minibatch()
        with monkeypatch.context() as patch, pytest.raises(Alarm):
            patch.setattr(f"plait._src.engine.backends.stores.Store.{place}", alarm)
            broken.trainer.train_minibatch(data)
        broken.trainer.save_checkpoint(tmp_path / place)
        resumed.trainer.restore_from_checkpoint(tmp_path / place)
        while resumed.trainer.total_number_of_samples_seen < unbroken.trainer.total_number_of_samples_seen:
            resumed.trainer.train_minibatch(resumed.minibatch())
        assert resumed.state()[:3] == unbroken.state()[:3]


def test_every_writer_counts_a_minibatch_even_if_one_raises():
    run = Run(P.adam)
    run.writers[0].on_training_update_end = alarm
    with pytest.raises(Alarm):
        run.trainer.train_minibatch(run.minibatch())
    assert [writer.total_training_updates() for writer in run.writers] == [3, 3]


def test_held_signals_all_arrive_at_the_end():
    arrived = []
    for number in SIGNALS:
        signal.signal(number, lambda number, _: (arrived.append(number), alarm()))
    with pytest.raises(Alarm), interrupts.holding_signals():
        for number in SIGNALS * 2:
            with interrupts.holding_signals():
                signal.raise_signal(number)
        arrived.append("the end")
    assert arrived[0] == "the end" and sorted(arrived[1:]) == sorted(SIGNALS)


def test_a_signal_that_comes_again_much_later_ends_work_that_is_stuck(monkeypatch):
    monkeypatch.setattr(interrupts, "_LONGEST_HOLD", -1)
    with interrupts.holding_signals():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(Alarm):
            signal.raise_signal(signal.SIGINT)


def test_another_thread_trains_without_holding_signals():
    run = Run(Halves)
    thread = threading.Thread(target=run.trainer.train_minibatch, args=[run.minibatch()], daemon=True)
    thread.start()
    thread.join(20)
    assert run.trainer.total_number_of_samples_seen == 9
