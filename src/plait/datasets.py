"""Reading the classic image sets from a folder.

`load_mnist` and `load_cifar` give images, with channels first and pixels from 0 to 1, and their class numbers, ready
for `plait.fit`. `read_idx` reads any IDX file. Nothing is downloaded.
"""

from plait._src.data.datasets import Images, load_cifar, load_mnist, read_idx

__all__ = ["Images", "load_cifar", "load_mnist", "read_idx"]
