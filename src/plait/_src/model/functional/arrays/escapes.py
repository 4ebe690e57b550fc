"""Explaining the errors of NumPy and SciPy where they do not pass a traced array on to Plait."""

from __future__ import annotations

import traceback

from plait._src.base.errors import PlaitError, UnsupportedError
from plait._src.base.location import Location, is_internal

_HINT = (
    "np.array and np.asarray turn traced values into an array of objects, which has only arithmetic. "
    "Build the array with np.stack or np.array(values, like=x). SciPy has only its ufuncs here."
)
_OTHER_HINTS = {"logsumexp": "Write np.logaddexp.reduce(x, axis)."}


def explained(error: Exception, has_made_objects: bool) -> PlaitError | None:
    """The error to report in place of one of theirs, if traced values are its cause."""
    if isinstance(error.__cause__, PlaitError) and "setting an array element" in str(error):
        return error.__cause__
    is_ours = isinstance(error, PlaitError)
    if not has_made_objects and not is_ours:
        return None
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_internal(frame)]
    # One of Plait's own errors is clear as it is, unless it is about a line inside SciPy.
    libraries = ("scipy",) if is_ours else ("numpy", "scipy")
    called = ""
    while frames and frames[-1][0].f_globals.get("__name__", "").partition(".")[0] in libraries:
        called = frames.pop()[0].f_code.co_name
    if not called and (is_ours or "ufunc" not in str(error)):
        return None
    complaint = error.message if isinstance(error, PlaitError) else error
    return UnsupportedError(
        f"{called or 'this ufunc'} cannot take values that are being differentiated, and says: {complaint}",
        at=Location(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None,
        hint=_OTHER_HINTS.get(called, _HINT),
    )
