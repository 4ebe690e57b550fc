"""The runs that the real CNTK 2.7 recorded in data/. To record again, run this file there, from this folder.

It is written for Python 3.6, and the tests run the same functions on Plait.
"""

import json

import numpy as np

import cntk as C

LEARNERS = {
    "sgd": lambda p, **o: C.sgd(p, [0.1, 0.05], **o),
    "momentum": lambda p, **o: C.momentum_sgd(p, [0.1], [0.9, 0.5], **o),
    "classic momentum": lambda p, **o: C.momentum_sgd(p, [0.1], C.momentum_as_time_constant_schedule(9), False, **o),
    "nesterov": lambda p, **o: C.nesterov(p, C.learning_parameter_schedule_per_sample(0.02), [0.9], **o),
    "adagrad": lambda p, **o: C.adagrad(p, [0.1], **o),
    "plain adagrad": lambda p, **o: C.adagrad(p, [0.1], False, **o),
    "adadelta": lambda p, **o: C.adadelta(p, rho=0.8, epsilon=1e-3, **o),
    "rmsprop": lambda p, **o: C.rmsprop(p, [0.1], 0.9, 1.5, 0.6, 0.05, 0.01, **o),
    "plain rmsprop": lambda p, **o: C.rmsprop(p, [0.1], 0.9, 1.5, 0.6, 0.05, 0.01, False, **o),
    "fsadagrad": lambda p, **o: C.fsadagrad(p, [0.1], [0.9], True, C.momentum_schedule_per_sample(0.95), **o),
    "adam": lambda p, **o: C.adam(p, [0.1], [0.9], **o),
    "adamax": lambda p, **o: C.adam(p, [0.1], [0.9], False, [0.8], epsilon=1e-3, adamax=True, **o),
}
OPTIONS = {
    "plain": {},
    "mean and norm": {
        "use_mean_gradient": True,
        "gradient_clipping_threshold_per_sample": 1.5,
        "gradient_clipping_with_truncation": False,
        "l2_regularization_weight": 0.1,
    },
    "sized and penalized": {
        "minibatch_size": 4,
        "epoch_size": 8,
        "gradient_clipping_threshold_per_sample": 0.7,
        "l1_regularization_weight": 0.3,
        "l2_regularization_weight": 0.1,
    },
}
IN_SINGLE_PRECISION = [(name, sorted(OPTIONS)[number % 3]) for number, name in enumerate(LEARNERS)]


def numbers(*shape, seed=0):
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 2 + seed).reshape(shape)


class Regression:
    def __init__(self, learner, writers=None, dtype=np.float64, **options):
        self.x, self.y, self.dtype = C.input_variable(3, dtype, name="x"), C.input_variable(2, dtype, name="y"), dtype
        self.weights = C.parameter(init=numbers(3, 2).astype(dtype), name="W")
        self.bias = C.parameter(init=numbers(2, seed=1).astype(dtype), name="b")
        self.model = C.times(self.x, self.weights) + self.bias
        self.loss, self.metric = C.squared_error(self.model, self.y), C.classification_error(self.model, self.y)
        self.learner = LEARNERS.get(learner, learner)([self.weights, self.bias], **options)
        self.trainer = C.Trainer(self.model, (self.loss, self.metric), [self.learner], writers)

    def minibatch(self, step):
        size = 2 + step % 3
        labels = np.eye(2)[(np.arange(size) + step) % 2]
        return {self.x: numbers(size, 3, seed=step).astype(self.dtype), self.y: labels.astype(self.dtype)}

    def train(self, steps):
        for step in steps:
            self.trainer.train_minibatch(self.minibatch(step), is_sweep_end=step == 1)
        return self.values()

    def values(self):
        return self.weights.value.ravel().tolist() + self.bias.value.tolist()


def print_progress(**options):
    printer = C.logging.ProgressPrinter(**options)
    run = Regression("momentum", [printer])
    for epoch in range(2):
        run.train(range(7 * epoch, 7 * epoch + 7))
        run.trainer.summarize_training_progress()
    for step in range(4):
        run.trainer.test_minibatch(run.minibatch(step))
    run.trainer.summarize_test_progress()
    for step in range(5):
        run.train([step])
        printer.update_with_trainer(run.trainer, with_metric=step > 1)
    printer.epoch_summary(with_metric=True)
    C.logging.log_number_of_parameters(run.model, 1)
    printer.end_progress_print()


PRINTERS = [
    {"freq": 3, "first": 1, "tag": "Training", "num_epochs": 2, "test_freq": 2},
    {"freq": 0, "test_freq": 0},
    {"metric_is_pct": False, "test_first": 1, "gen_heartbeat": True},
]

if __name__ == "__main__":
    import contextlib

    results = {
        name + ", " + kind: [round(x, 12) for x in Regression(name, **options).train(range(6))]
        for name in LEARNERS
        for kind, options in OPTIONS.items()
    }
    for name, kind in IN_SINGLE_PRECISION:
        values = Regression(name, dtype=np.float32, **OPTIONS[kind]).train(range(6))
        results[name + ", float32"] = [round(x, 7) for x in values]
    with open("data/learners.json", "w") as file:
        file.write(json.dumps(results).replace("], ", "],\n") + "\n")
    with open("data/progress.txt", "w") as file, contextlib.redirect_stdout(file):
        for options in PRINTERS:
            print_progress(**options)
    for name in "adam", "rmsprop":
        run = Regression(name)
        run.train(range(3))
        run.trainer.save_checkpoint("data/cntk_" + name, {"step": 3})
