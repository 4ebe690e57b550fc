"""What the workers of the tests' jobs do. Without a launcher, each scenario gives one worker's answer."""

import itertools
import os
import pickle
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

import plait as P
from plait._src.engine.runtime.world import world

SCENARIOS = {}
METHODS = {
    "exact": P.data_parallel_distributed_learner,
    "1 bit": lambda learner: P.data_parallel_distributed_learner(learner, num_quantization_bits=1),
    "block momentum": lambda learner: P.block_momentum_distributed_learner(learner, 500),
    "averaging": lambda learner: P.model_averaging_distributed_learner(learner, 500),
}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def values(function):
    return np.concatenate([x.value.ravel() for x in function.parameters])


def own(items):
    """This worker's share, which is empty if there are too few."""
    return items[P.Communicator.rank() :: P.Communicator.num_workers()]


def error_of(attempt):
    try:
        attempt()
    except (P.PlaitError, OSError) as error:
        return f"{type(error).__name__}: {error}"


def write_corpus(path, count=60):
    """Each label is the previous symbol, except that a fifth are random."""
    rng = np.random.default_rng(0)
    with open(path, "w") as file:
        for number in range(count):
            symbols = rng.integers(4, size=rng.integers(1, 16))
            labels = np.where(rng.random(len(symbols)) < 0.2, rng.integers(4, size=len(symbols)), [0, *symbols[:-1]])
            file.writelines(f"{number} |x {x}:1 |y {y}:1\n" for x, y in zip(symbols, labels, strict=True))


class Tagger:
    """All but worker 0 start from other parameters."""

    def __init__(self, wrap=METHODS["exact"], dropout=0.0, rate=0.002, writers=None):
        P.cntk_py.reset_random_seed(1 + 100 * P.Communicator.rank())
        self.x, self.y = (P.sequence.input_variable(4, is_sparse=True) for _ in "xy")
        hidden = P.layers.Recurrence(P.layers.RNNStep(16, activation=P.tanh))(P.layers.Embedding(16)(self.x))
        self.model = P.layers.Dense(4)(P.dropout(hidden, dropout))
        criterion = P.cross_entropy_with_softmax(self.model, self.y), P.classification_error(self.model, self.y)
        self.learner = wrap(P.momentum_sgd(self.model.parameters, rate, 0.995, minibatch_size=1))
        self.trainer = P.Trainer(self.model, criterion, self.learner, writers)

    def source(self, name="small.ctf", **options):
        streams = {name: P.io.StreamDef(name, 4, is_sparse=True) for name in "xy"}
        source = P.io.MinibatchSource(P.io.CTFDeserializer(name, streams), **options)
        return source, {self.x: source.streams.x, self.y: source.streams.y}

    def train(self, size, name="small.ctf", reading=None, **options):
        source, streams = self.source(name, **reading or {"max_sweeps": 3})
        P.training_session(self.trainer, source, size, streams, **options).train()
        return values(self.model)


class Log(P.logging.ProgressWriter):
    def __init__(self):
        super().__init__(distributed_frequency=1)
        self.figures, self.blocks, self.minibatches = [], [], 0

    def on_training_update_end(self):
        self.minibatches += 1

    def on_write_training_summary(self, samples, updates, summaries, loss, metric, elapsed):
        self.figures += [samples, updates, loss, metric]

    def on_write_test_summary(self, samples, updates, summaries, metric, elapsed):
        self.figures += [samples, updates, metric]

    def on_write_distributed_sync_update(self, samples, updates, metric):
        self.blocks.append(samples[1] - samples[0])


def session(wrap=METHODS["exact"], **reading):
    tagger = Tagger(wrap, writers=(log := Log()))
    validation = P.CrossValidationConfig(tagger.source(max_sweeps=1)[0], 500, 70)
    test = P.TestConfig(tagger.source(max_sweeps=1)[0], 70)
    options = {"progress_frequency": (1, P.DataUnit.sweep), "cv_config": validation, "test_config": test}
    return np.append(tagger.train(64, reading={"max_sweeps": 3, **reading}, **options), log.figures)


@scenario
def whole_sequences():
    return session()


@scenario
def truncated_sequences():
    return session(truncation_length=4)


@scenario
def after_a_warm_up():
    return session(lambda learner: P.data_parallel_distributed_learner(learner, distributed_after=600))


class Halving(P.UserLearner):
    def update(self, gradients, samples, sweep_end):
        for parameter, gradient in gradients.items():
            parameter.value -= gradient * self.learning_rate() / samples / 2


@scenario
def uneven_shares():
    """Two learners, two element types, clipping, a schedule, and minibatches with too few samples for all."""
    rng, x = np.random.default_rng(0), P.input_variable(3)
    weights, bias = P.parameter(init=rng.normal(size=(3, 2)), dtype="f4"), P.parameter(2, dtype="f8")
    loss = P.reduce_sum(P.square(P.cast(x @ weights, "f8") + bias - 1))
    rates = P.learning_parameter_schedule([0.1, 0.01], epoch_size=8)
    clipping = {"gradient_clipping_threshold_per_sample": 0.5, "gradient_clipping_with_truncation": False}
    learners = [P.adam([weights], rates, 0.9, **clipping), Halving([bias], rates)]
    trainer, figures = P.Trainer(None, (loss, loss), list(map(METHODS["exact"], learners))), []
    for step, size in enumerate([1, 5, 2, 1, 7, 0]):
        share = own(rng.normal(size=(size, 3)).astype("f4"))
        data = {x: share} if len(share) or step == 3 else {}
        figures += [trainer.train_minibatch(data), trainer.previous_minibatch_sample_count]
        figures += [trainer.previous_minibatch_loss_average, P.Evaluator(loss).test_minibatch(data, distributed=True)]
    return np.concatenate([values(loss), figures, [trainer.total_number_of_samples_seen]])


@scenario
def data_in_memory():
    rng, x = np.random.default_rng(0), P.sequence.input_variable(2)
    loss = P.reduce_sum(P.square(x * P.parameter(2, 1) - 3))
    data = [rng.normal(size=(n, 2)).astype("f4") for n in rng.integers(1, 5, 25)]
    learner = METHODS["exact"](P.sgd(loss.parameters, 0.1))
    result = P.combine([loss, loss + 0]).train((data,), 20, None, None, learner, [P.TestConfig((data,), 20)])
    return np.append(values(loss), [result.epoch_summaries[-1].loss, result.test_summary.metric])


@scenario
def running_statistics():
    rng, x, found = np.random.default_rng(0), P.input_variable((2, 3)), []
    for rank, constant in [(None, 20), (1, 5000), (1, -1), (None, 0), (None, np.inf)]:
        model = P.layers.BatchNormalization(rank, normalization_time_constant=constant)(x)
        trainer = P.Trainer(model, P.reduce_sum(P.tanh(model)), METHODS["exact"](P.sgd(model.parameters, 0.1)))
        for size in 7, 2, 1, 12:
            share = own(rng.normal(size, 2, (size, 2, 3)).astype("f4"))
            trainer.train_minibatch({x: share} if len(share) else {})
        found += [constant.value.ravel() for constant in model.constants]
    return np.concatenate(found)


@scenario
def large_table():
    """Also larger than a bucket, when nearly all its rows are used."""
    rng, x = np.random.default_rng(0), P.input_variable(3000, is_sparse=True)
    table = P.parameter(init=rng.normal(size=(3000, 400)).astype("f4"))
    trainer = P.Trainer(None, P.reduce_mean(P.square(x @ table)), METHODS["exact"](P.sgd([table], 1000)))
    before = world().bytes_sent
    trainer.train_minibatch(P.Value.one_hot(own(rng.integers(3000, size=10)), 3000))
    assert world().bytes_sent - before < table.value.nbytes / 100
    trainer.train_minibatch(P.Value.one_hot(own(rng.integers(3000, size=4000)), 3000))
    return table.value[:, ::40].ravel()


def beyond_sums(x, w):
    """Losses that are not sums over samples. Most have a penalty on the weights."""
    everything, batch = P.Axis.all_axes(), P.Axis.default_batch_axis()
    scores, penalty = x * w, P.reduce_sum(w * w)
    errors, mean = P.reduce_sum(P.square(scores - 1)), P.reduce_mean(scores, batch)
    total = P.reduce_sum(errors, everything)
    extremes = [reduce(scores, everything) for reduce in (P.reduce_max, P.reduce_min, P.reduce_log_sum_exp)]
    return {
        "penalty": total + penalty,
        "penalty for each sample": errors + penalty,
        "penalty alone": penalty,
        "mean": P.sqrt(P.reduce_mean(errors, everything)) + penalty,
        "centred": P.reduce_sum(P.square(scores - mean)) / P.reduce_sum(P.abs(x), everything),
        "extremes": sum(extremes) + P.reduce_prod(P.cos(scores), everything),
        "unpacked": P.reduce_mean(P.square(P.unpack_batch(scores))) + penalty,
        "weighted": P.weighted_binary_cross_entropy(P.sigmoid(scores), P.greater(x, 0), P.abs(x)),
        "gradients": P.reduce_sum(P.square(P.gradient(total + penalty, w))) / 100 + P.reduce_sum(P.gradient(total, x)),
    }


def train_beyond_sums(names, wraps):
    rng, x, w, found = np.random.default_rng(0), P.input_variable(2), P.parameter(2), []
    losses = beyond_sums(x, w)
    for name, wrap in itertools.product(names, wraps):
        w.value = [0.5, -0.3]
        learner = wrap(P.sgd([w], 0.01, l2_regularization_weight=0.1, minibatch_size=1))
        trainer = P.Trainer(None, (losses[name], P.reduce_sum(w)), learner)
        for size in 5, 1, 2:
            share = own(rng.normal(size=(size, 2)).astype("f4"))
            trainer.train_minibatch({x: share} if len(share) and losses[name].arguments else {})
            found += [trainer.previous_minibatch_loss_average, trainer.previous_minibatch_evaluation_average, *w.value]
            if losses[name].arguments:
                found.append(P.Evaluator(losses[name]).test_minibatch({x: share} if len(share) else {}, None, True))
        found.append(trainer.total_number_of_samples_seen)
    return np.array(found)


@scenario
def losses_beyond_sums():
    with mock.patch.dict(os.environ, PLAIT_BACKEND="reference"):  # It spares the time to compile them all.
        return train_beyond_sums(beyond_sums(P.input_variable(2), P.parameter(2)), [METHODS["exact"]])


@scenario
def a_penalty_with_every_method():
    """A block of one minibatch, without momentum, makes the update of one worker."""
    wraps = METHODS["exact"], METHODS["1 bit"], lambda each: P.block_momentum_distributed_learner(each, 1, 0)
    return train_beyond_sums(["penalty"], wraps)


@scenario
def a_metric_for_each_sequence():
    x, w = P.sequence.input_variable(1), P.parameter(1, 1)
    trainer = P.Trainer(None, (x * w, P.sequence.last(x)), METHODS["exact"](P.sgd([w], 1)))
    trainer.train_minibatch(own([np.full((n, 1), n, "f4") for n in (1, 2, 6)]))
    assert trainer.previous_minibatch_evaluation_average == 3
    return w.value


@scenario
def averaging_after_a_rate_of_zero():
    rng, x, w = np.random.default_rng(0), P.input_variable(2), P.parameter(2, 1)
    learner = P.model_averaging_distributed_learner(P.sgd([w], [0, 0.1, 0, 0.2], l2_regularization_weight=0.1), 1)
    trainer = P.Trainer(None, beyond_sums(x, w)["penalty"], learner)
    for size in 1, 5, 4, 7:
        share = own(rng.normal(size=(size, 2)).astype("f4"))
        assert trainer.train_minibatch({x: share} if len(share) else {}, is_sweep_end=True)
    assert (w.value != 1).all()
    return w.value


LIKE_ONE_WORKER = list(SCENARIOS)


@scenario
def masks():
    x, weights = P.input_variable(64), P.parameter(64, 1)
    noisy = P.dropout(x, 0.5, seed=5), P.dropout(weights, 0.5, seed=6)
    trainer = P.Trainer(None, P.reduce_sum(noisy[0] * noisy[1]), METHODS["exact"](P.sgd([weights], 0.01)))
    outputs = trainer.train_minibatch({x: np.ones((1, 64), "f4")}, noisy)[1]
    return [tuple(outputs[each.output].ravel() != 0) for each in noisy]


@scenario
def block_rules():
    """Worker n has n + 1 samples in a minibatch, and each moves the weight by n + 1."""
    x, count, found = P.input_variable(1), P.Communicator.rank() + 1, {}
    size = P.Communicator.num_workers() * (P.Communicator.num_workers() + 1)  # Two minibatches.
    for name, wrap in {
        "averaging": lambda each: P.model_averaging_distributed_learner(each, size),
        "nesterov": lambda each: P.block_momentum_distributed_learner(each, size),
        "plain": lambda each: P.block_momentum_distributed_learner(each, size, size / np.log(4), False, True, 0.5),
    }.items():
        weight = P.parameter(1, 0)
        trainer = P.Trainer(None, -x * weight, wrap(P.sgd([weight], 1, minibatch_size=1)), log := Log())
        found[name] = []
        for _ in range(3):
            for _ in range(2):
                trainer.train_minibatch(np.full((count, 1), count, "f4"))
            found[name].append(weight.value.item())
        assert log.blocks == [size] * 3
    return found


@scenario
def final_losses():
    found = {}
    for name, wrap in list(METHODS.items())[: None if P.Communicator.num_workers() > 1 else 1]:
        tagger, before = Tagger(wrap, rate=0.004), world().bytes_sent
        parameters = tagger.train(64, "large.ctf", {"max_sweeps": 2})
        source, streams = tagger.source("large.ctf", max_sweeps=1)
        loss = P.Evaluator(tagger.trainer.loss_function).test_minibatch(source.next_minibatch(10**6, streams))
        found[name] = loss, parameters, world().bytes_sent - before
    return found


@scenario
def mixed_methods():
    """Blocks for one layer and 8 bits for the other, with running statistics between them and ragged shares."""
    P.cntk_py.reset_random_seed(1)
    rng, x = np.random.default_rng(0), P.input_variable(16)
    first, second = P.layers.Dense(20), P.layers.BatchNormalization() >> P.layers.Dense(16)
    loss = P.squared_error(second(first(x)), x)
    learners = [
        P.data_parallel_distributed_learner(P.sgd(first.parameters, 0.05), num_quantization_bits=8),
        P.model_averaging_distributed_learner(P.sgd(second.parameters, 0.05), 100),
    ]
    trainer, losses = P.Trainer(None, loss, learners), []
    for size in [40, 31, 1, 50] * 8:
        trainer.train_minibatch(own(rng.normal(size=(size, 16)).astype("f4")))
        losses.append(trainer.previous_minibatch_loss_average)
    assert not trainer.train_minibatch({})
    return losses[-1] / losses[0], values(loss), [constant.value for constant in loss.constants]


class Interrupted(Exception):
    pass


class Stop(P.logging.ProgressWriter):
    def __init__(self, updates, how):
        super().__init__()
        self.updates, self.how = updates, how

    def on_training_update_end(self):
        if self.total_training_updates() == self.updates:
            self.how()


def interrupt():
    raise Interrupted


@scenario
def resumed_runs():
    """With dropout and truncation, stopped between two checkpoints."""
    found, reading = {}, {"max_sweeps": 2, "truncation_length": 4}
    unreset = {"unreset": lambda each: P.block_momentum_distributed_learner(each, 200, None, True, False, 1, 100)}
    for name, wrap in (METHODS | unreset).items():
        stem = f"{name} {P.Communicator.num_workers()}"
        size = 72 if name in ("exact", "1 bit") else 72 // P.Communicator.num_workers()
        unbroken, broken = (P.CheckpointConfig(f"{stem} {kind}", 300) for kind in ("unbroken", "broken"))
        expected = Tagger(wrap, 0.2).train(size, reading=reading, checkpoint_config=unbroken)
        try:
            Tagger(wrap, 0.2, writers=Stop(8, interrupt)).train(size, reading=reading, checkpoint_config=broken)
        except Interrupted:
            found[name] = expected, Tagger(wrap, 0.2).train(size, reading=reading, checkpoint_config=broken)
    return found


@scenario
def other_numbers_of_workers():
    """The job of two has run before."""
    found = {}
    for name, wrap in METHODS.items():
        tagger = Tagger(wrap)
        tagger.trainer.restore_from_checkpoint(f"{name} 2 unbroken")
        found[name] = values(tagger.model), tagger.train(64)
    return found


@scenario
def after_the_kill():
    config = P.CheckpointConfig(f"killed {P.Communicator.num_workers()}/run", 300)
    tagger = Tagger(writers=(log := Log()))
    return tagger.train(64, checkpoint_config=config), log.minibatches


@scenario
def never_killed():
    return Tagger().train(64)


@scenario
def introductions():
    communicator, trainer = P.mpi_communicator(), Tagger().trainer
    communicator.barrier()
    trainer.save_checkpoint("states", {"rank": communicator.rank()})
    P.cntk_py.reset_random_seed(1)
    return {
        "ranks": [worker.global_rank for worker in communicator.workers()],
        "own": (communicator.current_worker().global_rank, communicator.is_main()),
        "state": trainer.restore_from_checkpoint("states"),
        "seed": P.cntk_py.generate_random_seed(True),
        "threads": os.environ["PLAIT_THREADS"],
    }


@scenario
def mistakes():
    trainer, rank = Tagger().trainer, P.Communicator.rank()
    x, ones = P.input_variable(1), np.ones((2, 1), "f4")
    other = P.reduce_sum(x * P.parameter(2 + rank % 2) + P.parameter(1))
    first, second = (P.sgd([parameter], 1) for parameter in other.parameters)
    return [
        error_of(P.mpi_communicator().barrier if rank else lambda: trainer.save_checkpoint("alone")),
        error_of(lambda: trainer.save_checkpoint("small.ctf/within a file")),
        error_of(lambda: trainer.restore_from_checkpoint("missing")),
        error_of(lambda: P.Trainer(None, other, METHODS["exact"](first)).train_minibatch([[1]])),
        error_of(lambda: P.Trainer(None, other, [METHODS["exact"](first), second])),
        error_of(lambda: P.fit(P.layers.Dense(1), ones, ones, learner=lambda x: METHODS["exact"](P.sgd(x, 1)))),
    ]


def fail(how):
    """Worker 1 fails in the middle of a session."""
    if how == "early" and os.environ["PMI_RANK"] == "1":
        raise OSError("no data on this machine")
    if how == "aloof":
        __import__("mpi4py.MPI")
    if how in ("absent", "aloof") and os.environ["PMI_RANK"] == "1":
        sys.exit(0)
    failure = {
        "exception": lambda: 1 / 0,
        "exit": lambda: sys.exit("worker 1 gives up"),
        "abrupt": lambda: os._exit(0),
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "stuck": lambda: time.sleep(600),
    }.get(how)
    tagger = Tagger(writers=Stop(12, failure) if P.Communicator.rank() == 1 else None)
    if how == "stuck":
        world()._patience = 1  # The setting would also limit how long they may take to start.
    try:
        tagger.train(64, checkpoint_config=P.CheckpointConfig(f"{how}/run", 300))
    finally:
        P.Communicator.finalize()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        fail(sys.argv[1])
    else:
        results = {name: run() for name, run in SCENARIOS.items()}
        P.Communicator.finalize()
        Path(f"{P.Communicator.rank()} of {P.Communicator.num_workers()}").write_bytes(pickle.dumps(results))
