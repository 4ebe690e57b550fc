"""The errors that several stages of a cell's capture raise."""

from __future__ import annotations

from plait._src.base.errors import ShapeError, UnsupportedError
from plait._src.base.location import Location


class NeedsWholeBatch(UnsupportedError):
    """The cell cannot be run on each sequence apart. That is an error only where the sequences differ in length."""


class Untraceable(UnsupportedError):
    """Dynamo could not follow the cell. That may be so only at its first step, or with a state of the wrong kind."""


class CellFailed(Untraceable):
    """The cell raised an error on stand-ins."""


class Unlike(ShapeError):
    """A new state that is not like the old one."""


def mixing_error(title: str, at: Location) -> NeedsWholeBatch:
    return NeedsWholeBatch(
        f"{title} works across the batch here, and the cell of a packed input must treat each sequence on its own",
        at=at,
        hint="The batch is the first axis of the cell's input and state.",
    )


def batch_size_error(at: Location) -> NeedsWholeBatch:
    return NeedsWholeBatch(
        "the cell depends on the size of the batch, which shrinks as packed sequences end",
        at=at,
        hint="Use the size only in shapes, as x.size(0). Pass a tensor with a row for each sequence in the state.",
    )


def branching_error(at: Location) -> Untraceable:
    return Untraceable(
        "the cell branches on a tensor's data, or reads it into Python, so no one graph serves all steps",
        at=at,
        hint="Choose between tensors with torch.where.",
    )


def side_effect_error(name: str, at: Location) -> UnsupportedError:
    return UnsupportedError(
        f"the cell changes {name} in a way that only running its Python code at every step would repeat",
        at=at,
        hint="Keep what changes in a tensor, and return it as a part of the state or of the output.",
    )


def python_randomness_error(at: Location) -> Untraceable:
    return Untraceable(
        "the cell draws random numbers from Python or NumPy, which would be the same at every step",
        at=at,
        hint="Use PyTorch's, such as torch.rand_like.",
    )


def hook_error(at: Location) -> Untraceable:
    return Untraceable(
        "the cell has a backward hook, which cannot be captured", at=at, hint="Use a torch.autograd.Function."
    )
