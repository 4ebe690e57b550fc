"""Classify Zalando's Fashion-MNIST with a small convolutional network."""

import argparse
from pathlib import Path

import numpy as np

import plait as P
from plait.layers import Convolution2D, Dense, Dropout, MaxPooling, Sequential

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="the folder of the four IDX files")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    try:
        train, test = (P.datasets.load_mnist(arguments.data, part) for part in ("train", "test"))
    except FileNotFoundError as error:
        parser.error(f"{error}. Install Debian's dataset-fashion-mnist, or name a folder with --data.")

    with P.default_options(activation=P.relu, init=P.he_uniform()):
        features = [
            Convolution2D(3, 24, pad=True),
            MaxPooling((2, 2), 2),
            Convolution2D(3, 48, pad=True),
            MaxPooling((2, 2), 2),
        ]
        layers = Sequential([*features, Dense(128), Dropout(0.2), Dense(10, activation=None)])
    model = layers(P.input_variable(train.images.shape[1:]))
    P.summary(model)
    rates = np.linspace(2e-3, 0, arguments.epochs, endpoint=False)
    P.fit(
        model,
        *train,
        loss="cross_entropy_with_softmax",
        metric="classification_error",
        learning_rate=rates,
        epochs=arguments.epochs,
        batch_size=64,
    )

    guesses = np.concatenate([model.eval(test.images[n : n + 250]).argmax(1) for n in range(0, len(test.images), 250)])
    print(f"Accuracy on {len(guesses):,} test images: {np.mean(guesses == test.labels):.1%}")


if __name__ == "__main__":
    main()
