"""The cases of check_keras.py. This runs on Python 3.6 too."""

import collections
import collections.abc
import importlib
import os
import warnings
from functools import partial

import h5py
import numpy as np
from both_sides import report


def as_bytes(value):
    return value.encode() if isinstance(value, str) else value


def import_keras():
    """Keras is older than Python 3.10 and h5py 3, and needs these adjustments with any back end."""
    collections.Iterable = collections.abc.Iterable
    read = h5py.AttributeManager.__getitem__

    def read_as_bytes(attributes, name):
        value = read(attributes, name)
        return [as_bytes(item) for item in value] if isinstance(value, np.ndarray) else as_bytes(value)

    h5py.AttributeManager.__getitem__ = read_as_bytes
    os.environ["KERAS_BACKEND"] = "cntk"
    warnings.filterwarnings("ignore", "CNTK backend warning: GPU is not detected")
    return importlib.import_module("keras")


keras = import_keras()
L, optimizers = keras.layers, keras.optimizers
SAMPLES, BATCH = 10, 4


def reals(*shape):
    return np.random.RandomState(len(shape)).normal(size=(SAMPLES, *shape)).astype("f")


def classes(count, *shape):
    return np.random.RandomState(count).randint(count, size=(SAMPLES, *shape))


def one_hot(count, *shape):
    return np.eye(count, dtype="f")[classes(count, *shape)]


def padded_words():
    words = 1 + classes(6, 5)
    return words * (np.arange(5) <= classes(5, 1))


def set_weights(model):
    """The two libraries draw different random numbers. Variances must stay positive."""
    random = np.random.RandomState(0)
    model.set_weights([(w == 1) + random.uniform(-0.4, 0.4, w.shape) for w in model.get_weights()])


def figures(model, x, y, loss, optimizer, metrics=(), batch_size=BATCH, **options):
    set_weights(model)
    model.compile(optimizer, loss, list(metrics))
    history = model.fit(x, y, batch_size, epochs=2, shuffle=False, verbose=0, **options).history
    history["evaluation"] = model.evaluate(x, y, batch_size, verbose=0)
    history["predictions"] = model.predict(x, batch_size)
    history["weights"] = model.get_weights()
    return history


def stack(x, *layers):
    first = last = L.Input(x.shape[1:])
    for layer in layers:
        last = layer(last)
    return keras.Model(first, last)


def train(x, y, loss, optimizer, *layers, **options):
    return figures(stack(x, *layers), x, y, loss, optimizer, **options)


def dense(optimizer, loss, activation):
    hidden = L.Dense(5, activation=activation, kernel_regularizer=keras.regularizers.l1_l2())
    return train(reals(4), one_hot(3), loss, optimizer(), hidden, L.Dense(3, activation="softmax"))


def dense_with_metrics():
    layers = [L.Dense(5, kernel_constraint=keras.constraints.max_norm(0.3)), L.Dropout(0), L.PReLU(), L.Dense(3)]
    options = {"metrics": ["accuracy", "mae"], "validation_split": 0.2, "class_weight": {0: 1, 1: 2, 2: 0.5}}
    return train(reals(4), one_hot(3), "categorical_crossentropy", "sgd", *layers, L.Softmax(), **options)


def two_inputs_and_outputs():
    left, right, shared = L.Input((4,)), L.Input((4,)), L.Dense(3, activation="tanh")
    a, b = shared(left), shared(right)
    joined = L.concatenate([L.add([a, b]), L.multiply([a, b]), L.maximum([a, b]), L.dot([a, b], 1)])
    model = keras.Model([left, right], [L.Dense(2)(joined), L.Dense(1, activation="sigmoid")(joined)])
    x, y = [reals(4), reals(4)[::-1]], [reals(2), classes(2, 1)]
    return figures(model, x, y, ["mse", "binary_crossentropy"], "adam", sample_weight=[1.0 + classes(3)] * 2)


def convolution_1d():
    layers = [L.Conv1D(3, 2, padding="causal", activation="relu"), L.MaxPooling1D(), L.Conv1D(2, 3, padding="same")]
    return train(reals(8, 2), reals(2), "mse", "rmsprop", *layers, L.GlobalAveragePooling1D())


def convolution_2d():
    layers = [L.Conv2D(3, 3, activation="relu"), L.MaxPooling2D(), L.Conv2D(2, 2, strides=2, padding="same")]
    layers += [L.ZeroPadding2D(), L.AveragePooling2D(), L.Flatten(), L.Dense(3, activation="softmax")]
    return train(reals(8, 8, 2), classes(3, 1), "sparse_categorical_crossentropy", "adadelta", *layers)


def batch_normalization():
    layers = [L.Conv2D(3, 2, use_bias=False), L.BatchNormalization(momentum=0.6), L.Activation("relu")]
    layers += [L.GlobalMaxPooling2D(), L.Dense(2), L.BatchNormalization()]
    return train(reals(4, 4, 2), reals(2), "mse", optimizers.SGD(0.05, momentum=0.9), *layers)


def transposed_and_separable():
    layers = [L.SeparableConv2D(3, 2), L.Conv2DTranspose(2, 2, strides=2), L.Cropping2D(1), L.UpSampling2D()]
    return train(reals(4, 4, 2), reals(8, 8, 2), "mae", "sgd", *layers)


def recurrent(kind, optimizer, **options):
    return train(reals(5, 3), reals(2), "mse", optimizer, kind(4, **options), L.Dense(2))


def masked_words():
    layers = [L.Embedding(7, 3, mask_zero=True), L.Bidirectional(L.LSTM(2)), L.Dense(1, activation="sigmoid")]
    return train(padded_words(), classes(2, 1), "binary_crossentropy", "adam", *layers, metrics=["accuracy"])


def masked_tagger():
    x = reals(5, 3) * (padded_words() > 0)[..., None]
    layers = [L.Masking(), L.GRU(4, return_sequences=True), L.TimeDistributed(L.Dense(3, activation="softmax"))]
    return train(x, one_hot(3, 5), "categorical_crossentropy", "rmsprop", *layers)


def hierarchical():
    return train(reals(3, 4, 2), reals(2), "mse", "adam", L.TimeDistributed(L.LSTM(3)), L.GRU(2))


def stateful():
    model = keras.Sequential([L.LSTM(3, stateful=True, batch_input_shape=(5, 4, 2)), L.Dense(2)])
    results = figures(model, reals(4, 2), reals(2), "mse", "sgd", batch_size=5)
    model.reset_states()
    results["after a reset"] = model.predict(reals(4, 2), 5)
    return results


def encoder_and_decoder():
    source, target = L.Input((None, 3)), L.Input((None, 2))
    _, *state = L.LSTM(4, return_state=True)(source)
    decoded = L.LSTM(4, return_sequences=True)(target, initial_state=state)
    model = keras.Model([source, target], L.Dense(2, activation="softmax")(decoded))
    return figures(model, [reals(5, 3), reals(4, 2)], one_hot(2, 4), "categorical_crossentropy", "adagrad")


def saved_and_loaded():
    x, y = reals(5, 3), reals(2)
    model, twin = (stack(x, L.SimpleRNN(4), L.Dense(2)) for _ in range(2))
    results = figures(model, x, y, "mse", "adam")
    model.save_weights("weights.h5")
    twin.load_weights("weights.h5")
    model.save("model.h5")
    resumed = keras.models.load_model("model.h5")
    results["from weights"] = twin.predict(x)
    results["resumed"] = [resumed.train_on_batch(x, y) for _ in range(2)]
    np.testing.assert_allclose(results["from weights"], results["predictions"], atol=1e-6)
    np.testing.assert_allclose(results["resumed"], [model.train_on_batch(x, y) for _ in range(2)], atol=1e-6)
    return results


NESTEROV = partial(optimizers.SGD, 0.1, momentum=0.9, decay=0.1, nesterov=True, clipvalue=0.05)
CASES = {
    "dense, Nesterov": partial(dense, NESTEROV, "categorical_hinge", "relu"),
    "dense, AMSGrad": partial(dense, partial(optimizers.Adam, 0.01, amsgrad=True), "logcosh", "elu"),
    "dense, Adamax": partial(dense, partial(optimizers.Adamax, clipnorm=0.1), "kullback_leibler_divergence", "selu"),
    "dense, Nadam": partial(dense, optimizers.Nadam, "cosine_proximity", "softplus"),
    "dense with metrics": dense_with_metrics,
    "dense with two inputs and outputs": two_inputs_and_outputs,
    "convolution in 1D": convolution_1d,
    "convolution in 2D": convolution_2d,
    "convolution with batch normalisation": batch_normalization,
    "convolution, transposed and separable": transposed_and_separable,
    "recurrent, simple and backwards": partial(recurrent, L.SimpleRNN, "sgd", go_backwards=True),
    "recurrent, unrolled": partial(recurrent, L.SimpleRNN, "sgd", unroll=True),
    "recurrent, LSTM": partial(recurrent, L.LSTM, "adam"),
    "recurrent, GRU": partial(recurrent, L.GRU, "rmsprop", reset_after=True, implementation=2),
    "recurrent on masked words": masked_words,
    "recurrent masked tagger": masked_tagger,
    "recurrent and hierarchical": hierarchical,
    "recurrent and stateful": stateful,
    "recurrent encoder and decoder": encoder_and_decoder,
    "saved and loaded": saved_and_loaded,
}

if __name__ == "__main__":
    report(CASES)
