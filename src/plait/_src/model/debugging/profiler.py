"""Finding where a program's time goes: in reading, converting, compiling or running."""

from __future__ import annotations

import cProfile
import io
import marshal
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from plait._src.base.files import FilePath
from plait._src.base.outputs import replacing_together
from plait._src.base.text import encoded


@dataclass
class _Session:
    profile: cProfile.Profile
    folder: Path
    is_recording: bool = False
    has_recorded: bool = False


_session: _Session | None = None


def start_profiler(dir: FilePath = "profiler", sync_gpu: bool = True, reserve_mem: int = 32 * 1024 * 1024) -> None:
    """Prepare a profile of Python calls. `enable_profiler` starts the recording, and `stop_profiler` writes it.

    A compiled step counts as one call; `Profile` times its parts. A profile that was already started is written first.

    Args:
        dir: The folder for the reports, which is made if need be.
        sync_gpu, reserve_mem: Tuning hints, which have no effect.

    Example:
        >>> from pathlib import Path
        >>> P.debugging.start_profiler("reports")
        >>> P.debugging.enable_profiler()
        >>> y = P.tanh(P.input_variable(2))
        >>> P.debugging.stop_profiler()
        >>> sorted(path.suffix for path in Path("reports").iterdir())
        ['.prof', '.txt']
    """
    global _session
    stop_profiler()
    Path(dir).mkdir(parents=True, exist_ok=True)
    _session = _Session(cProfile.Profile(), Path(dir).resolve())


def enable_profiler() -> None:
    """Record from now on, if `start_profiler` was called."""
    if _session and not _session.is_recording:
        _session.profile.enable()
        _session.is_recording = _session.has_recorded = True


def disable_profiler() -> None:
    """Pause the recording, until `enable_profiler` resumes it."""
    if _session and _session.is_recording:
        _session.profile.disable()
        _session.is_recording = False


def stop_profiler() -> None:
    """Write what was recorded: `<time>_summary.txt`, and `<time>_detail.prof` for `pstats` and its viewers."""
    global _session
    disable_profiler()
    session, _session = _session, None
    if session and session.has_recorded:
        import pstats

        summary = io.StringIO()
        pstats.Stats(session.profile, stream=summary).sort_stats("cumulative").print_stats(50)
        session.profile.create_stats()
        # With the microseconds, no profile replaces another that ended in the same second, as other workers' do.
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S-%f")
        with replacing_together() as files:
            with files.open(session.folder / f"{stamp}_summary.txt") as file:
                file.write(encoded(summary.getvalue()))
            with files.open(session.folder / f"{stamp}_detail.prof") as file:
                marshal.dump(session.profile.stats, file)
