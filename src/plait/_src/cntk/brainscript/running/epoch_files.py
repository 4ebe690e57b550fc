"""The names of a training run's models: `modelPath.N` after epoch N, and `modelPath` itself at the end."""

from __future__ import annotations

import os
import re

_NUMBERED = re.compile(r"(.*)\.(0|[1-9][0-9]{0,8})", re.DOTALL)
_MOST_LISTED = 20


def saved_epochs(model_path: str, suffix: str = "") -> list[int]:
    """Each N for which `model_path.N` followed by `suffix` exists, in order."""
    folder, name = os.path.split(model_path)
    if not os.path.isdir(folder or "."):
        return []
    names = [file.removesuffix(suffix) for file in os.listdir(folder or ".") if file.endswith(suffix)]
    return sorted(int(found[2]) for found in map(_NUMBERED.fullmatch, names) if found and found[1] == name)


def existing_epochs(missing: str | os.PathLike[str]) -> str:
    """A hint for a model file that does not exist, which says what does."""
    numbered = _NUMBERED.fullmatch(os.fspath(missing))
    base = numbered[1] if numbered else os.fspath(missing)
    epochs, found = saved_epochs(base), []
    if epochs:
        listed = ", ".join(map(str, epochs[-_MOST_LISTED:]))
        found.append(f"{base}.N for the epochs {'..., ' * (len(epochs) > _MOST_LISTED)}{listed}")
    if os.path.isfile(base):
        found.append(f"{base}, without a number, for the last epoch")
    return f"These models exist: {'; and '.join(found)}." if found else "No epoch of this model exists: train it first."
