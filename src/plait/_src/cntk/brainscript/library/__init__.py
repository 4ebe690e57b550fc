"""What every BrainScript network has in scope: the built-in operations, the layers and `BS.*`.

Each cycle's shapes are found on stand-ins before the graph is built. Roles, aliases and multipliers travel in the
attributes of a model's last operation.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from importlib.resources import files

from plait._src.base.text import decoded
from plait._src.cntk.brainscript.config.text import Text
from plait._src.cntk.brainscript.language import syntax
from plait._src.cntk.brainscript.language.evaluator import Scope, evaluate
from plait._src.cntk.brainscript.language.parser import parse_expression, parse_library
from plait._src.cntk.brainscript.language.values import Thunk, run
from plait._src.cntk.brainscript.library import (  # noqa: F401
    arithmetic,
    classes,
    criteria,
    decoders,
    leaves,
    sequences,
    shaping,
    spatial,
)
from plait._src.cntk.brainscript.library.assembly import Assembly
from plait._src.cntk.brainscript.library.models import as_model
from plait._src.cntk.brainscript.library.nodes import REGISTRY, builtin
from plait._src.cntk.brainscript.library.plain import REFUSED
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.types import FLOAT32, DType
from plait._src.model.graph.defaults import default_options
from plait._src.model.graph.dialects import Dialect, speaking

_FILES = ("layers.bs", "namespaces.bs", "recurrent.bs")


@functools.cache
def _definitions() -> dict[str, syntax.Expression]:
    texts = (Text.of(decoded(files(__package__).joinpath(name).read_bytes()), name) for name in _FILES)
    return {name: definition for text in texts for name, definition in parse_library(text).items()}


def library_scope(dtype: DType) -> Scope:
    """A scope of its own for each network, because some of the library's members are nodes."""
    assembly = Assembly(dtype)
    builtins = {name: Thunk.of(builtin(name, assembly)) for name in REGISTRY}
    return Scope(builtins | REFUSED).with_members(_definitions())


@speaking(Dialect.CNTK)
def evaluate_network(
    text: Text,
    *,
    dtype: DType = FLOAT32,
    folders: Sequence[str] = (),
    settings: Mapping[str, float | str | bool] | None = None,
) -> Network:
    """The network that a record or an expression describes. `settings` are further names in its scope."""
    expression = parse_expression(text, folders)
    if isinstance(expression, syntax.Members):
        expression = syntax.CallExpression(
            expression.place, syntax.Name(expression.place, "new ComputationNetwork"), (expression,), {}
        )
    scope = Scope({name: Thunk.of(value) for name, value in (settings or {}).items()}, library_scope(dtype))
    with default_options(dtype=dtype.type):
        return as_model(run(evaluate(expression, scope, ""), scope.site(expression)), scope.site(expression)).network
