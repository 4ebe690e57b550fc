import inspect

import numpy as np
import pytest
from train.record import Regression, numbers

import plait as P

X, Y = numbers(10, 3), np.eye(2)[np.arange(10) % 3 % 2]


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


class Summaries(P.logging.ProgressWriter):
    def __init__(self):
        super().__init__()
        self.training, self.tests = [], []

    def on_write_training_summary(self, samples, updates, *others):
        self.training.append((samples, updates))

    def on_write_test_summary(self, samples, updates, summaries, metric, elapsed):
        self.tests.append((samples, updates, metric))


@pytest.fixture
def reader(tmp_path):
    lines = (f"|x {' '.join(map(str, x))} |y {' '.join(map(str, y))}\n" for x, y in zip(X, Y, strict=True))
    (tmp_path / "data.ctf").write_text("".join(lines))
    streams = P.io.StreamDefs(x=P.io.StreamDef("x", 3), y=P.io.StreamDef("y", 2))
    return lambda **options: P.io.MinibatchSource(P.io.CTFDeserializer(str(tmp_path / "data.ctf"), streams), **options)


def session(run, source, size=4, **options):
    streams = {run.x: source.streams.x, run.y: source.streams.y}
    return P.training_session(run.trainer, source, size, streams, **options)


def errors(run):
    return np.sum(run.model.eval(X).argmax(1) != Y.argmax(1))


def test_a_session_is_the_plain_loop():
    run, by_hand = Regression("momentum"), Regression("momentum")
    sizes = P.minibatch_size_schedule([4, 2], 8)
    P.training_session(run.trainer, (X, Y), sizes, None, max_samples=13).train()
    for start, stop in (0, 4), (4, 8), (8, 10), (0, 2), (2, 3):
        by_hand.trainer.train_minibatch({by_hand.x: X[start:stop], by_hand.y: Y[start:stop]}, is_sweep_end=stop == 10)
    assert run.values() == by_hand.values()


@pytest.mark.parametrize(
    "frequency, expected",
    [
        (None, [(30, 8)]),
        (0, []),
        (14, [(16, 4), (12, 3), (2, 1)]),
        ((3, P.DataUnit.minibatch), [(12, 3), (12, 3), (6, 2)]),
        ((2, P.DataUnit.sweep), [(20, 5), (10, 3)]),
    ],
)
def test_summaries_come_at_their_frequency_and_at_the_end(frequency, expected, reader):
    run = Regression("sgd", summaries := Summaries())
    session(run, reader(max_sweeps=3), progress_frequency=frequency).train()
    assert summaries.training == expected


def test_cross_validation_can_stop_training_and_the_test_follows(reader):
    run, calls = Regression("sgd", summaries := Summaries()), []

    def callback(index, error, samples, minibatches):
        calls.append((index, samples, minibatches))
        assert error == errors(run) / 10
        return index < 1

    validation = P.CrossValidationConfig(reader(max_sweeps=1), 8, 3, callback)
    session(run, reader(), max_samples=100, cv_config=validation, test_config=P.TestConfig((X, Y), 6)).train()
    assert calls == [(0, 10, 4), (1, 10, 4)]
    assert run.trainer.total_number_of_samples_seen == 16
    assert summaries.tests[2:] == [(10, 2, errors(run))]


def test_cross_validation_takes_part_of_an_endless_source(reader):
    class Recording(P.TrainingSession):
        def on_cross_validation_end(self, index, average_error, num_samples, num_minibatches):
            calls.append((num_samples, num_minibatches))

    run, calls = Regression("sgd"), []
    with pytest.warns(DeprecationWarning, match="older name"):
        validation = P.CrossValidationConfig(source=reader(), mb_size=2, max_samples=5, frequency=4)
    source = reader()
    Recording(
        run.trainer, source, 4, {"x": source.streams.x, "y": source.streams.y}, 8, None, None, validation, None
    ).train()
    assert calls == [(5, 3), (5, 3)]


@pytest.mark.parametrize(
    "preserve_all, models", [(False, ["saved"]), (True, ["saved", "saved0", "saved1", "saved2", "saved3"])]
)
def test_an_interrupted_session_resumes_exactly(preserve_all, models, reader, tmp_path, capsys):
    def interrupt(index, *figures):
        if index:
            raise KeyboardInterrupt

    def train(**options):
        config = P.CheckpointConfig(tmp_path / "out" / "saved", 12, preserve_all=preserve_all)
        session(run := Regression("adam"), reader(), max_samples=40, checkpoint_config=config, **options).train()
        return run.values()

    with pytest.raises(KeyboardInterrupt):
        train(cv_config=P.CrossValidationConfig(frequency=14, callback=interrupt))
    session(whole := Regression("adam"), reader(), max_samples=40).train()
    assert train() == whole.values()
    assert sorted(file.name for file in (tmp_path / "out").iterdir() if not file.suffix) == models
    assert P.logging.get_trace_level() == P.logging.TraceLevel.Warning and not capsys.readouterr().err
    P.logging.set_trace_level(P.logging.TraceLevel.Info)
    try:
        assert train() == whole.values()
    finally:
        P.logging.set_trace_level(1)
    assert capsys.readouterr().err == f"Restored the checkpoint {tmp_path / 'out' / 'saved'}\n"


def test_a_map_that_joins_the_wrong_stream_is_cited(reader):
    run, source = Regression("sgd"), reader(max_sweeps=1)
    swapped = {run.x: source.streams.y, run.y: source.streams.x}
    training, line = P.training_session(run.trainer, source, 4, swapped), inspect.currentframe().f_lineno
    with pytest.raises(P.DataError, match=rf"input map at .*test_sessions.py:{line} joins the stream 'y'"):
        training.train()
    test, line = P.TestConfig(reader(max_sweeps=1), 4, swapped), inspect.currentframe().f_lineno
    with pytest.raises(P.DataError, match=rf"input map at .*test_sessions.py:{line} joins"):
        session(run, reader(max_sweeps=1), test_config=test).train()


def test_a_user_source_drives_a_session():
    class Counting(P.io.UserMinibatchSource):
        stream, left = P.io.StreamInformation("n", 0, "dense", np.float32, (1,)), 5

        def stream_infos(self):
            return [self.stream]

        def is_infinite(self):
            return False

        def next_minibatch(self, num_samples, number_of_workers, worker_rank, device=None):
            size = min(num_samples, self.left)
            self.left -= size
            return (
                {self.stream: P.io.MinibatchData(P.Value(np.ones((size, 1), "f")), size, size, False)} if size else {}
            )

    x, w, source = P.input_variable(1), P.parameter(1), Counting()
    P.training_session(P.Trainer(None, x * w, P.sgd([w], 1)), source, 2, {x: source.stream}).train()
    assert w.value == -3


def test_a_criterion_trains_and_tests_itself(reader):
    run, by_hand = Regression("sgd"), Regression("sgd")
    criterion = P.combine([run.loss, run.metric])
    history = criterion.train(
        (X, Y), 5, parameter_learners=[run.learner], max_epochs=2, callbacks=[P.TestConfig((X, Y))]
    )
    losses = []
    for start in 0, 5, 0, 5:
        data = {by_hand.x: X[start : start + 5], by_hand.y: Y[start : start + 5]}
        by_hand.trainer.train_minibatch(data, is_sweep_end=start == 5)
        losses.append(by_hand.trainer.previous_minibatch_loss_average)
    for records in history.epoch_summaries, history.updates:
        assert [record.loss for record in records] == pytest.approx(np.reshape(losses, (2, 2)).mean(1))
    source = reader(max_sweeps=1)
    for result in history.test_summary, criterion.test(source, 3, streams=(source.streams.x, source.streams.y)):
        assert (result.metric, result.samples) == (errors(run) / 10, 10)


def test_the_data_of_several_arguments_may_be_in_a_list():
    run = Regression("sgd")
    criterion = P.combine([run.loss, run.metric])
    history = criterion.train([X, Y], 5, parameter_learners=[run.learner])
    assert [epoch.samples for epoch in history.epoch_summaries] == [10]
    assert criterion.test([X, Y]).metric == errors(run) / 10


def test_an_epoch_of_sequences_in_memory_covers_them_all():
    x, w = P.sequence.input_variable(1), P.parameter(1)
    data, loss = [np.ones((n, 1), "f") for n in (3, 1, 4)], x * w
    history = loss.train(data, 4, parameter_learners=P.sgd([w], 1, minibatch_size=1))
    assert ([epoch.samples for epoch in history.epoch_summaries], w.value) == ([8], -8)
    assert loss.test(data, 4).samples == 8


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda r, new: session(r, new()), "training would never end"),
        (lambda r, new: session(r, new(max_sweeps=1), test_config=P.TestConfig(new())), "testing would never end"),
        (lambda r, new: session(r, new(max_sweeps=1), cv_config=P.CrossValidationConfig(new())), "would never end"),
        (lambda r, new: session(r, new(), progress_frequency="often"), "a frequency is"),
        (lambda r, new: P.training_session(r.trainer, new(), 4, {}), "needs model_inputs_to_streams"),
        (lambda r, new: P.training_session(r.trainer, new(), 4, {r.x: "z"}), "not one of the source's streams"),
        (lambda r, new: P.training_session(r.trainer, (X, Y), 4, None), "needs max_samples"),
        (lambda r, new: P.training_session(r.trainer, X, 4, None), r"2 arguments \(x, y\)"),
        (lambda r, new: P.CheckpointConfig(None, 10), "no filename"),
        (lambda r, new: P.CrossValidationConfig(frequency=10), "neither"),
        (lambda r, new: r.loss.train(new(), parameter_learners=r.learner), "needs epoch_size or max_samples"),
        (lambda r, new: r.loss.train((X, Y), parameter_learners=r.learner, callbacks=[print]), "not a progress writer"),
        (lambda r, new: P.logging.set_trace_level("loud"), "trace level"),
    ],
)
def test_mistakes(mistake, words, reader):
    with pytest.raises(P.PlaitError, match=words):
        mistake(Regression("sgd"), reader)
