"""Time a training step on several single-threaded workers of this machine, against one.

The workers share each minibatch as a reader would share it. The speed-up counts only if their first losses agree with
one worker's. The figures for more workers are an estimate, whose assumptions are printed with it.
It needs MPICH's mpiexec, and an idle machine with a core for each worker.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time

import on_cntk
import workloads

import plait as P
from plait._src.engine.runtime.workers import BUCKET
from plait._src.engine.runtime.world import world

LOCAL = "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = {"PLAIT_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
LATENCY = 50e-6
"""Seconds, assumed for each round of messages."""


def prepare(work, bits, parts, part):
    """A function that trains on one part of the n-th minibatch and returns the loss."""
    weights = {name: P.parameter(init=value) for name, value in work.weights.items()}
    inputs, loss = getattr(on_cntk, work.kind)(work, weights)
    learner = P.sgd(loss.parameters, P.learning_parameter_schedule_per_sample(work.rate))
    trainer = P.Trainer(None, loss, P.data_parallel_distributed_learner(learner, num_quantization_bits=bits))
    feeds = []
    for batch in work.batches:
        source = P.io.MinibatchSourceFromData({str(n): data for n, data in enumerate(batch)})
        shares = source.next_minibatch(2**40, parts, part)
        feeds.append({x: shares[source[str(n)]] for n, x in enumerate(inputs)})

    def step(n):
        trainer.train_minibatch(feeds[n % len(feeds)])
        return trainer.previous_minibatch_loss_average

    return step


def work_as_worker(args):
    workers = world()
    parts, part = (args.parts, 0) if args.parts else (workers.size, workers.rank)
    step = prepare(workloads.WORKLOADS[args.workload](), args.bits, parts, part)
    losses, rounds = [step(n) for n in range(workloads.BATCHES)], []
    sent = workers.bytes_sent / workloads.BATCHES
    # Worker 0's clock decides, so that all stop together.
    while workers.meet("timing", len(rounds) < 3 or sum(rounds) < args.seconds)[0, 0]:
        start = time.perf_counter()
        for n in range(workloads.BATCHES):
            step(n)
        rounds.append(time.perf_counter() - start)
    if workers.rank == 0:
        print(json.dumps({"seconds": statistics.median(rounds) / workloads.BATCHES, "losses": losses, "sent": sent}))


def measure(args, workers, bits=32, parts=0):
    """With `parts`, one worker trains alone on its share among that many."""
    command = [sys.executable, __file__, args.workload, "--worker", f"--seconds={args.seconds}"]
    command += [f"--bits={bits}", f"--parts={parts}"]
    if workers > 1:
        places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        command = [shutil.which("mpiexec", path=places) or "mpiexec", *LOCAL, "-n", str(workers), *command]
    return json.loads(subprocess.check_output(command, env=os.environ | ENVIRONMENT).splitlines()[-1])


def estimate(args, one, share, together):
    """Print the efficiency that the measured times and bytes imply for more workers, each on a machine of its own."""
    print(
        f"\nAn ESTIMATE of the efficiency, not a measurement. Each worker has a machine like this one and one thread."
        f"\nA step takes its share's time alone, plus all that sharing added here, plus the transfer: its bytes at the"
        f"\nlink's full rate, and {LATENCY * 1e6:.0f} us for each of 2 log2(workers) rounds of every bucket."
        f"\nNothing overlaps, and all shares take equally long."
    )
    print(f"{'workers':>7} {'bits':>4} {'MB sent':>8} {'Gbit/s':>7} {'same minibatch':>15} {'same share':>11}")
    numbers = sum(value.size for value in workloads.WORKLOADS[args.workload]().weights.values())
    for workers in 8, 64:
        small_share = measure(args, 1, parts=workers)["seconds"]
        for bits, result in together.items():
            sent = result["sent"] * (1 - 1 / workers) / (1 - 1 / args.workers)
            waiting = LATENCY * 2 * math.log2(workers) * (1 + math.ceil(numbers / BUCKET))
            for gigabits in 1, 10, 100:
                added = max(result["seconds"] - share, 0) + waiting + sent * 8 / (gigabits * 1e9)
                strong, weak = one / workers / (small_share + added), one / (one + added)
                print(f"{workers:7} {bits:4} {sent / 1e6:8.2f} {gigabits:7} {strong:15.0%} {weak:11.0%}")
        print(f"{'':12} one worker takes {small_share * 1e3:.1f} ms for 1/{workers} of the minibatch")
    print("same minibatch: the workers divide it. same share: each gets as much as one worker had.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="lstm", choices=workloads.WORKLOADS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--goal", type=float, default=1.7, help="exit 1 if the speed-up is lower")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--bits", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--parts", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return work_as_worker(args)
    one, share = measure(args, 1), measure(args, 1, parts=args.workers)["seconds"]
    print(f"{'one worker':34}{one['seconds'] * 1e3:8.1f} ms a step")
    print(f"{f'one worker on 1/{args.workers} of the data':34}{share * 1e3:8.1f} ms a step")
    together = {bits: measure(args, args.workers, bits) for bits in (32, 1)}
    for bits, result in together.items():
        print(
            f"{f'{args.workers} workers, {bits}-bit gradients':34}{result['seconds'] * 1e3:8.1f} ms a step"
            f"   speed-up {one['seconds'] / result['seconds']:.2f}   each sends {result['sent'] / 1e6:.2f} MB"
        )
    if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(one["losses"], together[32]["losses"])):
        return f"the losses differ: {together[32]['losses']} against one worker's {one['losses']}"
    estimate(args, one["seconds"], share, together)
    return int(one["seconds"] / together[32]["seconds"] < args.goal)


if __name__ == "__main__":
    sys.exit(main())
