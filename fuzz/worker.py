"""One process of fuzzing. Anything but a result or a PlaitError is a finding, as is too much time or memory."""

import contextlib
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris

import plait
from fuzz.records import Records
from fuzz.targets import load

MOST_SECONDS, MOST_BYTES, LONGEST_INPUT = 3, 3 << 30, 1 << 16
PACKAGE = os.path.dirname(plait.__file__)
_COMMANDS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "socket.connect")
_FILE_EVENTS = ("open", "os.mkdir", "os.remove", "os.rename", "os.chdir", "os.listdir", "os.scandir")
_SOURCES = (".py", ".pyc", ".bs", ".lark")


class Slow(BaseException):
    """Not an Exception, so that no handler in the parser takes it."""


class Escape(BaseException):
    """A file tried to have a command run."""


class Confinement:
    """While an input is tried, no command runs, and nothing opens but the scratch folder and Python's sources."""

    def __init__(self, folder):
        self.is_on, self._folder = False, os.path.realpath(folder) + os.sep
        self._libraries = (sys.prefix, sys.base_prefix, PACKAGE, str(Path(__file__).parents[1]))
        sys.addaudithook(self._check)

    def _check(self, event, arguments):
        if self.is_on and event in _COMMANDS:
            raise Escape(event)
        if self.is_on and event in _FILE_EVENTS and isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            is_read = event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY and path.endswith(_SOURCES)
            is_import = path.startswith(self._libraries) and (is_read or event == "os.listdir")
            if not (path + os.sep).startswith(self._folder) and not is_import:
                raise PermissionError(13, "outside the scratch folder", path)


def kind_of(error):
    """The type of an error, and the last function of Plait's that it passed through."""
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    code = next((x for x in reversed(frames) if x.co_filename.startswith(PACKAGE)), frames[-1])
    return f"{type(error).__name__}-{Path(code.co_filename).stem}-{code.co_name.strip('<>')}"


def _interrupt(*_):
    raise Slow


class Trials:
    def __init__(self, target, records, scratch):
        self._target, self._records, self._confinement = target, records, Confinement(scratch)
        self.count = 0

    def attempt(self, data):
        """Whether the outcome was acceptable."""
        self.count += 1
        try:
            self._confinement.is_on = True
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS, 1)
            try:
                self._target.run(data)
            except plait.PlaitError as error:
                str(error)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
                self._confinement.is_on = False
        except (Exception, Slow, Escape) as error:
            self._records.note(kind_of(error), data, "".join(traceback.format_exception(error, limit=-25)))
            return False
        return True


def _instrument(prefixes):
    seen = set()

    def visit(owner, module):
        for item in list(vars(owner).values()):
            for wrapper in "__func__", "fget", "func", "__wrapped__":
                item = getattr(item, wrapper, item) if not isinstance(item, type) else item
            if getattr(item, "__module__", None) == module and id(item) not in seen:
                seen.add(id(item))
                if isinstance(item, type):
                    visit(item, module)
                elif hasattr(item, "__code__"):
                    atheris.instrument_func(item)

    for name, module in list(sys.modules.items()):
        if name.startswith(prefixes):
            visit(module, name)


def main(name, folder, seconds):
    records, scratch = Records(folder), tempfile.TemporaryDirectory(dir=folder)
    target = load(name)
    os.chdir(scratch.name)
    os.environ["PLAIT_BACKEND"] = target.backend
    tempfile.tempdir, sys.dont_write_bytecode = scratch.name, True
    warnings.simplefilter("ignore")
    seeds = target.seeds()
    records.add(seeds if any(records.corpus.iterdir()) else [*seeds, *target.more_seeds()])
    for seed in seeds:  # This loads every module and kernel that the target needs.
        with contextlib.suppress(plait.PlaitError):
            target.run(seed)
    for module, constant, value in target.lowered_limits:
        setattr(sys.modules[module], constant, min(value, getattr(sys.modules[module], constant)))
    os.environ["PLAIT_CACHE"] = scratch.name
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, _interrupt)
    trials = Trials(target, records, scratch.name)
    for data in records.take_findings():
        trials.attempt(data)
    if seconds <= 0:
        return
    _instrument(target.modules)
    start = time.process_time()

    def test(data):
        trials.attempt(data)
        spent = time.process_time() - start
        if trials.count % 50 == 0 or spent > seconds:
            records.tally(spent, trials.count)
        if spent > seconds:
            scratch.cleanup()
            os._exit(0)

    def mutate(data, size, seed):
        return target.mutate(data, random.Random(seed), seeds, lambda x: atheris.Mutate(x, len(x) + 64))[:size]

    flags = [f"-max_len={LONGEST_INPUT}", "-len_control=0", "-timeout=120", "-rss_limit_mb=0"]
    flags += [f"-artifact_prefix={records.findings}/", "-entropic_scale_per_exec_time=1", "-report_slow_units=120"]
    sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    atheris.Setup([name, str(records.corpus), *flags], test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
