"""Remove noise from 32x32 colour pictures with three convolutions, trained by Adagrad.

It saves a picture whose rows are the noisy inputs, the outputs before training, those after it, and the targets.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import plait as P


def draw_discs(count, rng):
    """Pictures of coloured discs, with their channels first."""
    pictures = np.ones((count, 3, 32, 32), np.float32) * rng.random((count, 3, 1, 1), np.float32)
    rows, columns = np.ogrid[:32, :32]
    for _ in range(4):
        row, column, radius = rng.uniform([0, 0, 3], [32, 32, 11], (count, 3)).T[..., None, None, None]
        inside = (rows - row) ** 2 + (columns - column) ** 2 < radius**2
        pictures = np.where(inside, rng.random((count, 3, 1, 1), np.float32), pictures)
    return pictures


def save_rows(rows, path):
    framed = np.pad(np.clip(rows, 0, 1), [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=1)
    sheet = np.block([list(row) for row in framed]).transpose(1, 2, 0)
    Image.fromarray(np.uint8(255 * sheet).repeat(3, 0).repeat(3, 1)).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cifar", type=Path, metavar="FOLDER", help="use CIFAR's binary files, and not drawn discs")
    parser.add_argument("--pictures", type=int, default=4000, help="how many to use (default 4000)")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--output", type=Path, default=Path("denoised.png"))
    arguments = parser.parse_args()
    if arguments.pictures < 16:
        parser.error("--pictures must be at least 16")

    rng, count = np.random.default_rng(0), arguments.pictures
    clean = P.datasets.load_cifar(arguments.cifar).images[:count] if arguments.cifar else draw_discs(count, rng)
    noisy = clean + 0.2 * rng.standard_normal(clean.shape, np.float32)
    shown, rest = slice(8), slice(8, None)

    with P.default_options(activation=P.relu, pad=True, init_bias=0.1):
        model = P.layers.For((32, 32, 3), lambda filters: P.layers.Convolution2D(3, filters))(
            P.input_variable((3, 32, 32))
        )
    P.summary(model)
    before = model.eval(noisy[shown])
    P.fit(
        model, noisy[rest], clean[rest], learner="adagrad", learning_rate=0.005, batch_size=32, epochs=arguments.epochs
    )
    rows = [noisy[shown], before, model.eval(noisy[shown]), clean[shown]]
    save_rows(rows, arguments.output)
    errors = [np.mean((row - clean[shown]) ** 2) for row in rows]
    print(f"Saved {arguments.output}")
    print("Mean squared error on unseen pictures: noisy {:.4f}, before training {:.4f}, after {:.4f}".format(*errors))


if __name__ == "__main__":
    main()
