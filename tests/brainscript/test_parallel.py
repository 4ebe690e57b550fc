"""`ParallelTrain`, in real jobs on this machine."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from support.configurations import Job, numbers, weights

pytest.importorskip("mpi4py")
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
if MPIEXEC is None or "HYDRA" not in subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout:
    pytest.skip("needs MPICH's mpiexec: pip install mpich", allow_module_level=True)

LOCAL = "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo0" if sys.platform == "darwin" else "lo"
METHODS = {
    "summed": "parallelizationMethod=DataParallelSGD; parallelizationStartEpoch=2",
    "quantized": "parallelizationMethod=DataParallelSGD; DataParallelSGD=[gradientBits=32:1]",
    "averaged": "parallelizationMethod=ModelAveragingSGD; ModelAveragingSGD=[blockSizePerWorker=2]",
    "filtered": "parallelizationMethod=BlockMomentumSGD; BlockMomentumSGD=[syncPeriod=6; resetSGDMomentum=false]",
}
# The last minibatch of each epoch has one sample, so one worker's share is empty.
SGD = "maxEpochs=12; minibatchSize=3; momentumPerMB=0.5; keepCheckPointFiles=true"
PENALIZED = [
    "more=total = mse + 3 * MatrixL2Reg (W)",
    "command=train:test",
    "test=[evalNodeNames=total]",
    f"train=[SGD=[trainCriterionNodeName=total; ParallelTrain=[{METHODS['summed']}]]]",
]
WORKER = f"""
import shutil, sys
from plait.cli.cntk import main
from plait._src.engine.runtime.world import world

def copy_epoch(name):
    shutil.copytree(name, name + "-resumed", ignore=lambda _, files: [x for x in files if ".3" not in x])

for name, method in {METHODS}.items():
    for folder in name, name + "-resumed":
        settings = ["parallelTrain=true", f"modelPath={{folder}}/model", f"stderr={{folder}}/log.txt"]
        settings.append(f"train=[SGD=[{SGD}; ParallelTrain=[{{method}}]]]")
        assert main(["configFile=job.cntk", "command=train:test", *settings]) == 0
        if folder == name:
            world().on_main("copying", lambda: copy_epoch(name))
assert main(["configFile=job.cntk", "parallelTrain=true", "modelPath=penalized", "stderr=log", *{PENALIZED}]) == 0
sys.exit(main(["configFile=job.cntk", "reader=[file=missing.ctf]" if world().rank else "parallelTrain=true"]))
"""


def test_two_workers(tmp_path, monkeypatch, capsys):
    job = Job(tmp_path, monkeypatch, capsys)
    alone = job("command=train:test", "modelPath=alone/model", sgd=f"{SGD}; ParallelTrain=[{METHODS['summed']}]")
    assert "ParallelTrain is ignored" in alone
    environment = os.environ | {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "MPIEXEC_TIMEOUT": "240"}
    command = [MPIEXEC, *LOCAL, "-n", "2", sys.executable, "-c", WORKER]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode and "missing.ctf" in done.stderr and "WARNING" not in done.stderr, done.stderr

    for name, value in weights("summed/model").items():
        np.testing.assert_allclose(value, weights("alone/model")[name], rtol=1e-9)
    np.testing.assert_allclose(
        numbers("mse = ", Path("summed/log.txt").read_text()), numbers("mse = ", alone), atol=1e-7
    )
    penalized = numbers("total = ", job("modelPath=alone/penalized", *PENALIZED))
    np.testing.assert_allclose(numbers("total = ", Path("log").read_text()), penalized, atol=1e-7)
    assert Path("log_train_test.logrank0").read_text() == Path("log").read_text()
    for method in METHODS:
        losses = numbers(r"\[Training\] mse = ", Path(method, "log.txt").read_text())
        assert losses[-1] < 0.2 * losses[0], method
        assert "Starting from checkpoint" in Path(f"{method}-resumed/log.txtrank1").read_text()
        for name, value in weights(f"{method}-resumed/model").items():
            np.testing.assert_array_equal(value, weights(f"{method}/model")[name], method)
