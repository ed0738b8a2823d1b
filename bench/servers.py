#!/usr/bin/env python3
"""Checks parameter servers and compression: test accuracy, bytes sent, and a slow worker."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common import (
    DECKS,
    ENVIRONMENT,
    add_build_option,
    machine,
    output_of,
    print_header,
    print_row,
    program,
)

DECK = str(DECKS / "fashion_mlp.yaml")
WORKERS = 4
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
PLAIN = "parallel={mesh: {dp: rest}, data: dp}"
COMPRESSED = "parallel={compression: {sparsity: 0.999, ramp: 469}}"


def servers(mode: str) -> str:
    return f"parallel={{servers: {{ranks: 1, mode: {mode}}}}}"


def run_options(run: Path) -> list[str]:
    return [f"output.dir={run}", "output.checkpoint_every=never"]


def metrics(weft: str, ranks: int, overrides: Sequence[str]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        output_of([*MPIRUN, "-n", str(ranks), weft, "run", DECK, *overrides, *run_options(run)])
        return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def accuracy(weft: str, options: argparse.Namespace) -> bool:
    layouts = {
        mode: (WORKERS + 1, servers(mode)) for mode in ("sync", "async", "hogwild", "dc_asgd")
    }
    layouts["compression"] = (WORKERS, COMPRESSED)
    print_header("Mode", "Test accuracy by seed, %", "Against sync", "Staleness: mean, most")
    means = {}
    for name, (ranks, layout) in layouts.items():
        runs = [
            metrics(weft, ranks, [layout, f"train.seed={seed}", *options.set])
            for seed in range(options.seeds)
        ]
        scores = [100 * run[-1]["accuracy"] for run in runs]
        means[name] = statistics.mean(scores)
        stale = [line.get("staleness", 0) for run in runs for line in run[:-1]]
        print_row(
            name,
            ", ".join(f"{score:.2f}" for score in scores),
            f"{means[name] - means['sync']:+.2f}",
            f"{statistics.mean(stale):.1f}, {max(stale):.0f}",
        )
    return all(abs(mean - means["sync"]) <= 1 for mean in means.values())


def traffic(weft: str, options: argparse.Namespace) -> bool:
    def sent(layout: str) -> tuple[int, float]:
        """A rank's inputs to its collectives, and what it sends for them in a ring."""
        command = [weft, "plan", DECK, layout, *options.set, "--ranks", str(WORKERS), "--json"]
        collectives = json.loads(output_of(command))["collectives"]
        copies = {"all_reduce": 2 * (WORKERS - 1) / WORKERS, "all_gather": WORKERS - 1}
        return (
            sum(each["bytes"] for each in collectives),
            sum(each["bytes"] * copies[each["kind"]] for each in collectives),
        )

    print_header("Bytes of a rank in a step", "Plain", "Compressed", "Ratio")
    rows = list(zip(("Into collectives", "Sent"), sent(PLAIN), sent(COMPRESSED), strict=True))
    for name, plain, compressed in rows:
        print_row(name, f"{plain:,.0f}", f"{compressed:,.0f}", f"{plain / compressed:.0f}")
    return all(plain >= 100 * compressed for _, plain, compressed in rows)


def samples_per_second(weft: str, mode: str, *, slowed: bool) -> float:
    """Two workers have a core each, and the server runs on either. The second may be slowed."""
    batch, seconds, period = 1024, 6.0, 0.006
    first, second = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as scratch:
        run, pid_file = Path(scratch) / "run", Path(scratch) / "pid"
        large = ["vars.width=1024", f"data.batch={batch}", "train.epochs=1e6", "data.test=null"]
        train = [weft, "run", DECK, servers(mode), *large, f"output.dir={run}"]
        noted = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', str(pid_file)]
        command = [
            *[*MPIRUN, "-n", "1", "taskset", "-c", str(first), *train],
            *[":", "-n", "1", *noted, "taskset", "-c", str(second), *train],
            *[":", "-n", "1", "taskset", "-c", f"{first},{second}", *train],
        ]
        variables = {**os.environ, **ENVIRONMENT}
        output = Path(scratch) / "output"
        with (
            output.open("w") as sink,
            subprocess.Popen(command, env=variables, stdout=sink, stderr=sink) as job,
        ):

            def steps() -> int:
                if job.poll() is not None:
                    sys.exit(f"the {mode} run ended early:\n{output.read_text()}")
                log = run / "metrics.jsonl"
                return log.read_text().count("\n") if log.is_file() else 0

            while steps() < 4:
                time.sleep(0.05)
            worker = int(pid_file.read_text())
            before, start = steps(), time.monotonic()
            try:
                while slowed and time.monotonic() < start + seconds:
                    os.kill(worker, signal.SIGSTOP)
                    time.sleep(period * 2 / 3)
                    os.kill(worker, signal.SIGCONT)
                    time.sleep(period / 3)
                time.sleep(max(0.0, start + seconds - time.monotonic()))
                return batch * (steps() - before) / (time.monotonic() - start)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGCONT)
                (run / "STOP").touch()


def slow_worker(weft: str, _: argparse.Namespace) -> bool:
    print_header("Samples per second", "sync", "async", "Ratio")
    ratio = 0.0
    for name, slowed in [("Equal workers", False), ("One slowed threefold", True)]:
        rates = [samples_per_second(weft, mode, slowed=slowed) for mode in ("sync", "async")]
        ratio = rates[1] / rates[0]
        print_row(name, *(f"{rate:,.0f}" for rate in rates), f"{ratio:.2f}")
    return ratio > 1


def main() -> int:
    checks = {check.__name__: check for check in (accuracy, traffic, slow_worker)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_option(parser)
    parser.add_argument("--only", choices=checks, help="run one of the checks")
    parser.add_argument("--seeds", type=int, default=2, help="runs of each mode (default: 2)")
    parser.add_argument(
        "--set", action="append", default=[], help="an override for accuracy and traffic"
    )
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    weft = program(options.build, "weft")
    print(machine())
    missed = []
    for name, check in checks.items():
        if options.only in {None, name}:
            print()
            if not check(weft, options):
                missed.append(name)
    print("\nmissed: " + ", ".join(missed) if missed else "\nall targets met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
