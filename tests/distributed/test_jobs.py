"""Real jobs on this machine. Starting one is dear, so each runs every scenario, and the tests share the results."""

import contextlib
import functools
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from distributed import scenarios

import plait as P

pytest.importorskip("mpi4py")
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
if MPIEXEC is None or "HYDRA" not in subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout:
    pytest.skip("needs MPICH's mpiexec: pip install mpich", allow_module_level=True)

LOCAL = "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo0" if sys.platform == "darwin" else "lo"


def launch(folder, workers, *arguments):
    environment = os.environ | {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "MPIEXEC_TIMEOUT": "240"}
    environment |= {"PLAIT_THREADS": "", "PLAIT_VERIFY": "", "OPENBLAS_NUM_THREADS": "1"}
    command = [MPIEXEC, *LOCAL, "-n", str(workers), sys.executable, "-W", "error", scenarios.__file__, *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("jobs")
    scenarios.write_corpus(path / "small.ctf")
    scenarios.write_corpus(path / "large.ctf", 1000)
    return path


@pytest.fixture(scope="module")
def jobs(folder):
    """For two and for three workers, the results of each."""
    killed = launch(folder, 2, "kill")
    assert killed.returncode and "signal 9" in killed.stdout, killed.stdout
    results = {}
    for workers in 1, 2, 3:
        shutil.copytree(folder / "kill", folder / f"killed {workers}")
    for workers in 2, 3:
        done = launch(folder, workers)
        assert not done.returncode, done.stdout
        results[workers] = [pickle.loads((folder / f"{n} of {workers}").read_bytes()) for n in range(workers)]
    return results


@pytest.fixture(scope="module")
def alone(folder):
    @functools.cache
    def result(name):
        with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
            patch.delenv("PLAIT_VERIFY")
            return scenarios.SCENARIOS[name]()

    return result


def of(jobs, name):
    return [[results[name] for results in job] for job in jobs.values()]


def agreed(results):
    for result in results:
        np.testing.assert_equal(result, results[0])
    return results[0]


@pytest.mark.parametrize("name", scenarios.LIKE_ONE_WORKER)
def test_workers_reach_the_parameters_and_figures_of_one(name, jobs, alone):
    for results in of(jobs, name):
        np.testing.assert_allclose(agreed(results), alone(name), rtol=1e-5, atol=1e-5, equal_nan=False)


def test_every_method_learns_as_well_as_one_worker(jobs, alone):
    goal = alone("final_losses")["exact"][0]
    assert goal < 0.7  # Guessing gives 1.39, and the noise alone 0.59.
    for results in of(jobs, "final_losses"):
        for name in scenarios.METHODS:
            assert agreed([each[name][:2] for each in results])[0] < 1.1 * goal, name
        assert results[0]["1 bit"][2] < results[0]["exact"][2] / 2


def test_a_trainer_may_mix_methods(jobs):
    for results in of(jobs, "mixed_methods"):
        assert agreed(results)[0] < 0.3


def test_blocks_merge_by_the_published_rules(jobs):
    for results in of(jobs, "block_rules"):
        found, counts = agreed(results), np.arange(1, len(results) + 1)
        changes = 2 * counts**2
        assert found["averaging"] == pytest.approx(np.average(changes, weights=counts) * np.arange(1, 4))
        for name, momentum, rate in ("nesterov", 1 - 1 / len(counts), 1), ("plain", 0.25, 0.5):
            model, step, expected = 0, 0, []
            for _ in range(3):
                step = momentum * step + (1 - momentum) * rate * changes.sum()
                model += step
                expected.append(model + momentum * step * (name == "nesterov"))
            assert found[name] == pytest.approx(expected)


def test_samples_get_other_masks_on_each_worker_and_parameters_the_same(jobs, alone):
    for results in of(jobs, "masks"):
        assert [len(set(masks)) for masks in zip(*results, strict=True)] == [len(results), 1]
        assert results[0] == alone("masks")


def test_a_killed_job_resumes_with_any_number_of_workers(jobs, alone):
    two, three = map(agreed, of(jobs, "after_the_kill"))
    np.testing.assert_array_equal(two[0], jobs[2][0]["never_killed"])
    for parameters, minibatches in two, three, alone("after_the_kill"):
        np.testing.assert_allclose(parameters, alone("never_killed"), atol=1e-5, equal_nan=False)
        assert 0 < minibatches < 20  # The whole run has over 25.


def test_every_method_resumes_bit_for_bit(jobs):
    for results in of(jobs, "resumed_runs"):
        runs = agreed(results)
        assert len(runs) == 5
        for name, (unbroken, resumed) in runs.items():
            assert np.array_equal(resumed, unbroken), name


def test_every_method_resumes_with_another_number_of_workers(jobs, alone):
    for found in agreed(of(jobs, "other_numbers_of_workers")[1]), alone("other_numbers_of_workers"):
        for name, (restored, trained) in found.items():
            np.testing.assert_array_equal(restored, jobs[2][0]["resumed_runs"][name][0])
            assert 0 < abs(trained - restored).max() < 1


def test_workers_know_their_places(jobs):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for results in of(jobs, "introductions"):
        for rank, found in enumerate(results):
            assert (found["ranks"], found["own"]) == (list(range(len(results))), (rank, rank == 0))
            assert (found["state"], found["seed"]) == ({"rank": rank}, len(results) + rank)
            assert int(found["threads"]) == max(cores // len(results), 1)


def test_all_workers_hear_of_a_mistake(jobs):
    for step, disk, missing, other, mixed, fit in (each for results in of(jobs, "mistakes") for each in results):
        assert step.startswith(P.WorkerError.__name__)
        assert "worker 0 is in save_checkpoint\n  worker 1 is in barrier" in step
        assert "small.ctf" in disk and "there is no file 'missing'" in missing
        assert "worker 1 has built another network" in other and "cannot mix" in mixed
        assert "fit does not share its data" in fit
    assert "shape (3,) and type float32 where worker 0 has a parameter of shape (2,)" in jobs[2][1]["mistakes"][3]


@pytest.mark.parametrize(
    "how, words",
    [
        ("exception", ["Worker 1 of 2 has failed", "ZeroDivisionError"]),
        ("exit", ["worker 1 gives up", "worker 1 has ended, while worker 0 waits for it in train_minibatch"]),
        ("early", ["Worker 1 of 2 has failed", "no data on this machine"]),
        ("absent", ["worker 1 has ended before its first distributed call"]),
        ("aloof", ["worker 1 has ended before its first distributed call"]),
        ("abrupt", ["worker 1 has ended abruptly"]),
        ("stuck", ["has waited 1 seconds for the others"]),
    ],
)
def test_a_failure_ends_the_job_with_its_message(how, words, folder):
    done = launch(folder, 2, how)
    assert done.returncode and "timed out" not in done.stdout.lower()
    assert all(each in done.stdout for each in words), done.stdout
