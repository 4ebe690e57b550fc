"""The network of a configuration's block."""

from __future__ import annotations

from contextlib import suppress

from plait._src.cntk.brainscript.config import Block, ConfigError, Value
from plait._src.cntk.brainscript.library import evaluate_network
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.log import warn
from plait._src.cntk.brainscript.simple_builder import simple_network
from plait._src.engine.ir.types import FLOAT32, FLOAT64
from plait._src.model.graph.dialects import Dialect, speaking

_SIMPLE, _NDL = "SimpleNetworkBuilder", "NDLNetworkBuilder"
_BRAINSCRIPT = "BrainScriptNetworkBuilder"
BUILDERS = (_SIMPLE, _NDL, _BRAINSCRIPT, "ExperimentalNetworkBuilder")
"""The first of these that is in scope is used, even if another is nearer."""
TRAINING_BLOCKS = ("optimizer", "SGD")
"""In order of precedence too."""


def _builders(block: Block) -> list[Value]:
    return [builder for key in BUILDERS if (builder := block.find(key))]


def builder_of(block: Block) -> Value | None:
    return next(iter(_builders(block)), None)


@speaking(Dialect.CNTK)
def build_network(block: Block) -> Network:
    builder, *others = _builders(block) or [block.value(_BRAINSCRIPT, _SIMPLE)]
    for other in others:
        warn(
            f"{other.position}: {other.path} has no effect, since {builder.path} takes precedence. "
            f"To change that, set {builder.key}=default in {block.path or 'the configuration'}."
        )
    if builder.key.lower() == _NDL.lower():
        raise ConfigError(
            f"Plait does not read NDL, the Network Description Language of {builder.path}",
            builder.position,
            hint="Describe the network in a BrainScriptNetworkBuilder. A model trained from NDL still loads.",
        )
    precision = block.choice("precision", ("float", "double"), "float")
    dtype = FLOAT32 if precision == "float" else FLOAT64
    if builder.key.lower() == _SIMPLE.lower():
        return simple_network(builder.block(), dtype)
    settings: dict[str, float | str | bool] = {
        "precision": precision,
        "deviceId": -1.0,
        "traceLevel": block.real("traceLevel", 0.0),
    }
    return evaluate_network(builder.source(), dtype=dtype, folders=block.folders, settings=settings)


def models_trained_from(builder: Value, root: Block) -> list[str]:
    """The `modelPath` of each block that trains this builder's network, whether or not it is among the commands."""
    paths = []
    for name in root.names():
        # A block that is not being run may lack its variables.
        with suppress(ConfigError):
            block = root.glance(name)
            if block is None or not block.text("action", "train").lower().startswith("train"):
                continue
            own, sgd = builder_of(block), next(filter(None, map(block.glance, TRAINING_BLOCKS)), None)
            if own and sgd and _words(own) == _words(builder):
                paths.append(sgd.value("modelPath").file_name())
    return list(dict.fromkeys(paths))


def _words(builder: Value) -> list[list[str]]:
    return [layer.string.split() for layer in builder.layers]
