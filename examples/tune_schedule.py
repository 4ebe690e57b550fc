"""Tune a learning rate for every step of training, by differentiating through the training itself."""

import argparse

import numpy as np

import plait as P


def misfit(weights, x, y):
    hidden = P.tanh(x @ weights["in"] + weights["bias"])
    return P.reduce_mean(P.square(hidden @ weights["out"] - y))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="steps of training, each with its own rate (default 20)")
    parser.add_argument("--rounds", type=int, default=100, help="steps of tuning (default 100)")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    training, validation = ((x, np.sin(2 * x)) for x in rng.uniform(-2, 2, (2, 100, 1)))
    start = {"in": rng.normal(size=(1, 16)), "bias": rng.normal(size=16), "out": np.zeros((16, 1))}

    def validation_loss(log_rates):
        trained = P.minimize(misfit, start, "gd", args=training, learning_rate=P.exp(log_rates), momentum=0.5)
        return misfit(trained.x, *validation)

    constant = np.full(arguments.steps, np.log(0.02))
    tuned = P.minimize(validation_loss, constant, max_iterations=arguments.rounds)
    print("Tuned rates:", np.exp(tuned.x).round(3))
    print(f"Validation loss {tuned.history[0]:.4f} with a constant rate, and {tuned.fun:.4f} with these")


if __name__ == "__main__":
    main()
