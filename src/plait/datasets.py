"""Reading the classic image sets from a folder. Nothing is downloaded."""

from plait._src.data.datasets import Images, load_cifar, load_mnist, read_idx

__all__ = ["Images", "load_cifar", "load_mnist", "read_idx"]
