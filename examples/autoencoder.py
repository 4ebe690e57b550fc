"""A tied-weight autoencoder, trained as a function of one flat vector of weights.

The samples are the columns of a matrix, and the biases are a row of ones appended to it. The object's weights are
set from the vector inside the function that is differentiated.
"""

import argparse

import numpy as np

import plait as P

SAMPLES = [[1, 5, 2], [8, 2, 2], [1, 5, 2], [8, 2, 2], [1.1, 5.2, 2], [8.1, 2.1, 2], [0.9, 4.9, 2], [7.9, 1.9, 2]]


def append_bias(columns):
    return P.splice(columns, np.ones((1, columns.shape[1])), axis=0)


def remove_bias(columns):
    return columns[:-1, :]


class AutoEncoder:
    def __init__(self, inputs, hidden):
        self.shape = (hidden + 1, inputs + 1)
        self.weights = np.random.default_rng(0).normal(0, 0.1, self.shape)

    @property
    def flat_weights(self):
        return P.reshape(self.weights, -1).eval()

    @flat_weights.setter
    def flat_weights(self, vector):
        self.weights = P.reshape(vector, self.shape)

    def encode(self, columns):
        return append_bias(remove_bias(P.times(self.weights, append_bias(columns))))

    def reconstruct(self, columns):
        return remove_bias(P.swapaxes(self.weights) @ self.encode(columns))

    def run(self, vector, columns):
        self.flat_weights = vector
        return self.reconstruct(columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="lbfgs", help="a method of plait.minimize (default lbfgs)")
    method = parser.parse_args().method

    data, encoder = np.transpose(SAMPLES) / 10, AutoEncoder(inputs=3, hidden=2)
    start = encoder.flat_weights
    found = P.minimize(lambda vector: P.squared_error(encoder.run(vector, data), data), start, method, tolerance=1e-6)
    print("The samples, reconstructed:")
    print(np.round(10 * encoder.run(found.x, data).eval().T, 2))
    print(f"Squared error {found.history[0]:.3g} at first, and {found.fun:.3g} after {found.iterations} steps")


if __name__ == "__main__":
    with P.default_options(dtype=np.float64):
        main()
