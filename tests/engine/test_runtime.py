"""The compile cache, threads, other processors, and the choice of back end."""

import ast
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as P
from plait._src.engine.backends import cache
from plait._src.engine.backends.cpu import dense, driver, jit, pacing
from plait._src.engine.backends.cpu.assembly import UNIQUE
from plait._src.engine.backends.cpu.kernels import write_kernel
from plait._src.engine.backends.cpu.runner import CompiledProgram
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.scheduling import make_schedule
from plait._src.engine.compiler.sweeps.sweep import Machine
from plait._src.engine.compiler.tasks import Kernel, Loop
from plait._src.engine.ir.types import FLOAT32
from support import cells
from support.processes import ROOT, run_script
from support.programs import program_of

TRAIN = """
from plait._src.engine.backends.cpu import jit
from support import cells
print((cells.train(3, size=80), jit.statistics["compiled"], jit.statistics["loaded"]))
"""


def train_elsewhere(script=TRAIN, **environment):
    return ast.literal_eval(run_script(script, PYTHONPATH=str(ROOT / "tests"), PLAIT_BACKEND="", **environment))


def test_a_hand_written_lstm_learns():
    losses = cells.train(150)
    assert losses[0] > 1 and np.mean(losses[-10:]) < 0.4


def test_training_agrees_across_back_ends_and_repeats_exactly(monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "3")
    compiled = cells.train(4, size=80)
    assert cells.train(4, size=80) == compiled
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    np.testing.assert_allclose(compiled, cells.train(4, size=80), rtol=1e-4)


def test_new_batch_sizes_and_lengths_compile_nothing(monkeypatch):
    x, labels, loss = cells.tagger()
    trainer = P.Trainer(None, (loss, None), [P.sgd(loss.parameters, 0.1)])
    trainer.train_minibatch(cells.batch(x, labels, [3, 2]))
    monkeypatch.setattr("plait._src.engine.runtime.executable.Executable.__init__", None)
    monkeypatch.setattr(jit, "link", None)
    for lengths in ([1], [200, 7, 7], [4] * 33):
        trainer.train_minibatch(cells.batch(x, labels, lengths))
        assert trainer.previous_minibatch_sample_count == sum(lengths)


def test_the_disk_cache_serves_a_second_process_and_survives_damage(tmp_path):
    losses, compiled, loaded = train_elsewhere(PLAIT_CACHE=str(tmp_path))
    assert compiled > 0 and loaded == 0
    assert train_elsewhere(PLAIT_CACHE=str(tmp_path)) == (losses, 0, compiled)
    truncated, foreign, other = sorted(tmp_path.iterdir(), key=lambda path: path.stat().st_size)[:3]
    truncated.write_bytes(truncated.read_bytes()[:-9])
    foreign.write_bytes(other.read_bytes())
    assert train_elsewhere(PLAIT_CACHE=str(tmp_path)) == (losses, 2, compiled - 2)


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert train_elsewhere(PLAIT_CACHE=str(tmp_path / "file" / "cache"))[1] > 0


def entry(n):
    return f"{n:040x}", bytes([n]) * 60_000


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError("No space left on device")], ids=["ctrl-c", "full"])
@pytest.mark.parametrize("step", ["fdopen", "replace"])
def test_an_entry_that_cannot_be_finished_leaves_nothing(failure, step, tmp_path, monkeypatch):
    def fail(*arguments):
        if step == "fdopen":
            os.close(arguments[0])
        raise failure

    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(os, step, fail)
        cache.store(*entry(1))
    assert not list(tmp_path.iterdir())


def test_the_cache_keeps_within_its_limit_by_dropping_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "0.5")
    (tmp_path / "notes.txt").write_text("not Plait's")
    (abandoned := tmp_path / f"{entry(99)[0]}x.part").touch()
    os.utime(abandoned, (0, 0))
    for n in range(30):
        cache.store(*entry(n))
        os.utime(tmp_path / entry(n)[0], (n, n))
        assert cache.load(entry(0)[0]) == entry(0)[1]
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2**19
    assert [n for n in range(30) if cache.load(entry(n)[0])] == [0, *range(23, 30)]
    assert (tmp_path / "notes.txt").exists() and not abandoned.exists()
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "plenty")
    with pytest.raises(P.ArgumentError, match="PLAIT_CACHE_SIZE"):
        cache.store(*entry(1))


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs owners and modes")
def test_the_cache_believes_only_what_no_other_user_could_write(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(folder := tmp_path / "cache"))
    key, code = entry(1)
    cache.store(key, code)
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / key)] == [0o700, 0o600]
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert cache.load(key) is None
    (folder / key).chmod(0o666)
    assert cache.load(key) is None
    (folder / key).unlink()
    os.mkfifo(folder / key)
    assert cache.load(key) is None
    cache.store(key, code)
    assert cache.load(key) == code


@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_call_in_portions_gives_the_same_bits(threads, monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", threads)
    whole = cells.train(3, size=80)
    monkeypatch.setattr(pacing, "PORTION", 200_000)
    assert cells.train(3, size=80) == whole


def test_an_interrupt_between_portions_leaves_the_parameters_all_old_or_all_new(monkeypatch):
    x, labels, loss = cells.tagger(size=80)
    trainer, feed = P.Trainer(None, (loss, None), [P.sgd(loss.parameters, 0.1)]), cells.batch(x, labels, [30, 20])
    start, call, calls = P.parameters_to_vector(loss.parameters), CompiledProgram._call, []
    monkeypatch.setattr(pacing, "PORTION", 200_000)

    def watched(self, *arguments):
        calls.append((P.parameters_to_vector(loss.parameters) == start).all())
        call(self, *arguments)

    monkeypatch.setattr(CompiledProgram, "_call", watched)
    trainer.train_minibatch(feed)
    assert len(calls) > 10 and all(calls) and (P.parameters_to_vector(loss.parameters) != start).any()


@pytest.mark.parametrize("level", ["avx2", "sse2"])
def test_narrower_vectors_give_the_same_losses(level):
    if not jit.llvm.get_host_cpu_features().get(level):
        pytest.skip(f"this processor cannot run {level} code")
    np.testing.assert_allclose(train_elsewhere(PLAIT_CPU=level)[0], cells.train(3, size=80), rtol=1e-4)


ARM = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16, 32)


def assembly(module, target):
    compiler = jit.Compiler(target)
    optimized = compiler.optimized(module.text().replace(UNIQUE, "test"), jit.llvm.get_global_context())
    return compiler.machine.emit_assembly(optimized)


def vector_and_scalar_counts(module, instruction):
    lines = [line for line in assembly(module, ARM).splitlines() if line.split()[:1] == [instruction]]
    return sum(".4s" in line for line in lines), sum(".4s" not in line for line in lines)


def test_the_tiles_compile_to_vector_instructions_for_arm():
    vector, scalar = vector_and_scalar_counts(dense.dense_library(ARM, FLOAT32), "fmla")
    assert vector >= ARM.tile_rows * ARM.tile_vectors and scalar == 0


def test_a_cell_and_the_driver_compile_for_arm():
    _, _, loss = cells.tagger()
    schedule = make_schedule(program_of(loss, Options()), Options(), 2, Machine(32))
    (loop,) = [step for step in schedule.steps if isinstance(step, Loop)]
    counts = [vector_and_scalar_counts(write_kernel(x, ARM)[0], "fdiv") for x in loop.body if isinstance(x, Kernel)]
    assert np.sum(counts, 0).tolist() == [5, 0]  # Three sigmoids and two hyperbolic tangents.
    assert vector_and_scalar_counts(driver.driver_library(ARM), "mrs")[1] > 0


@pytest.mark.parametrize(
    ("triple", "hints"),
    [
        ("x86_64-unknown-linux-gnu", {"pause"}),
        ("aarch64-unknown-linux-gnu", {"yield", "isb"}),
        ("arm64-apple-darwin", {"yield", "isb"}),
        ("aarch64-pc-windows-msvc", {"yield", "isb"}),
    ],
)
def test_a_thread_that_spins_at_a_barrier_tells_the_processor(triple, hints):
    target = Target(triple, "", "", 16, 16)
    assert hints <= set(assembly(driver.driver_library(target), target).split())


def test_threads_can_share_a_model(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    x, labels, loss = cells.tagger(size=80)
    feeds = [cells.batch(x, labels, [40, 30, 20], seed) for seed in range(12)]
    expected = [loss.eval(feed)[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda feed: loss.eval(feed)[0], feeds)), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_its_own_threads():
    script = """
    import os
    from support import cells
    before = cells.train(2, size=80)
    if not os.fork():
        os._exit(cells.train(2, size=80) != before)
    print(os.wait()[1])
    """
    assert train_elsewhere(script, PLAIT_THREADS="2") == 0


def test_importing_and_a_small_evaluation_load_no_heavy_library():
    script = """
    import sys, plait
    assert plait.plus([1.0], [2.0]).eval() == 3
    print([name for name in ("llvmlite", "scipy", "google.protobuf", "click", "PIL", "torch") if name in sys.modules])
    """
    assert train_elsewhere(script) == []


def test_an_evaluation_that_keeps_being_repeated_gets_compiled(monkeypatch):
    monkeypatch.delenv("PLAIT_BACKEND", raising=False)
    linked = []
    monkeypatch.setattr(jit, "load", lambda modules, load=jit.load: linked.append(modules) or load(modules))
    x = P.input_variable(3)
    y = P.tanh(x) * 2
    y.eval({x: [1, 2, 3]})
    assert not linked
    for _ in range(1000):
        y.eval({x: [1, 2, 3]})
    assert linked


def test_cntk_shares_its_classes_with_plait():
    import cntk
    import cntk.ops.sequence
    from cntk.layers import Dense

    assert cntk.Function is P.Function and cntk.ops.sequence.last is P.sequence.last and Dense is P.layers.Dense
    with pytest.raises(ModuleNotFoundError, match=r"cntk\.nothing"):
        import cntk.nothing
