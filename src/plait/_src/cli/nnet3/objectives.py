"""What the commands that read examples share: the two kinds of objective, and the lines that report them.

Kaldi's scripts search the logs for lines of these forms.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.cli.nnet3.computing import about
from plait._src.cli.nnet3.options import Decorator, hints, option, refused, together
from plait._src.kaldi.denominators import read_denominator
from plait._src.kaldi.files.chain_examples import read_chain_example
from plait._src.kaldi.files.examples import read_example
from plait._src.kaldi.files.tables import in_order
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Reader
from plait._src.kaldi.training.chain import Chain, ChainOptions
from plait._src.kaldi.training.minibatches import Minibatch, Objective, plain_minibatch

chain_options: Decorator[Any] = together(
    option("leaky-hmm-coefficient", 1e-5, "The denominator's chance of a jump to any state.", least=0, most=1),
    option("xent-regularize", 0.0, "The weight of the cross-entropy of the output named output-xent.", least=0),
    option("l2-regularize", 0.0, "The weight of a penalty on the squares of the outputs.", least=0),
    option("out-of-range-regularize", 0.01, "The same, for how far they lie outside -30 to 30.", least=0),
    hints({"numerator-graph-threads": int}),
    refused({"lwf-scale": 0.0, "lwf-den-scale": 0.0}, "Plait has no learning without forgetting"),
)


class Examples(NamedTuple):
    """One kind of example: how to read one, and how to make a minibatch of it for a network."""

    read: Callable[[Reader], Any]
    minibatch: Callable[[Network, Any], Minibatch]
    with_every_branch: Callable[[Network, Any], Minibatch]
    """For gathering statistics, which no component should miss."""

    def each_with_key(self, table: str, use: Callable[[str, Any], None]) -> int:
        """Returns how many there are. An archive that is given once for each epoch repeats its keys."""
        count = 0
        with in_order(table, self.read, may_repeat_keys=True) as examples:
            for key, example in examples:
                count += 1
                with about(f"example {excerpt(key)}"):
                    use(key, example)
        if not count:
            raise DataError(f"{table!r} has no examples")
        return count

    def each(self, table: str, use: Callable[[Any], None]) -> None:
        self.each_with_key(table, lambda _, example: use(example))

    def all(self, table: str) -> list[Any]:
        examples: list[Any] = []
        self.each(table, examples.append)
        return examples


PLAIN = Examples(read_example, plain_minibatch, plain_minibatch)


def chain_examples(denominator: str, options: dict[str, Any]) -> Examples:
    """Takes the options of `chain_options` out of the dict."""
    own = {name: options.pop(name) for name in ChainOptions.__dataclass_fields__ if name in options}
    chain = Chain(read_denominator(denominator, may_run=True), ChainOptions(**own))
    return Examples(read_chain_example, chain.minibatch, partial(chain.minibatch, has_every_branch=True))


def per_frame(objective: Objective) -> str:
    mean, penalty = objective.per_frame(objective.total), objective.per_frame(objective.penalty)
    return f"{mean:g} + {penalty:g} = {mean + penalty:g}" if objective.penalty else f"{mean:g}"
