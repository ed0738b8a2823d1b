#!/usr/bin/env python3
"""Measures the planner against real runs. docs/performance.md has the method and the results."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from common import (
    ROOT,
    add_build_option,
    machine,
    output_of,
    print_header,
    print_row,
    program,
    steady,
)
from planner_layouts import HAND_WRITTEN, LARGE_JOBS, MODELS, PAIRS, data_parallel

SHARED = "shared memory"
TRANSPORTS = {
    SHARED: {},
    "TCP": {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"},
}
UNITS = {"ms": 1e-3, "s": 1.0, "B": 1.0, "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30}
WARM_UP_STEPS = 2


@dataclass
class Outcome:
    predicted_seconds: float
    seconds: float
    predicted_bytes: float
    bytes: float
    choice: str


class Bench:
    def __init__(self, weft: str, ranks: int, scratch: Path, record: Path) -> None:
        self.weft = weft
        self.ranks = ranks
        self.scratch = scratch
        self.record = record

    def cluster(self, transport: str, ranks: int) -> str:
        file = self.scratch / f"{transport} {ranks}.yaml"
        if not file.exists():
            began = time.monotonic()
            command = ["mpirun", "-n", str(ranks), self.weft, "calibrate", "--save", str(file)]
            output_of(command, TRANSPORTS[transport])
            seconds = time.monotonic() - began
            print(f"calibrated {ranks} ranks on {transport} in {seconds:.0f} s", file=sys.stderr)
        return str(file)

    def run(self, model: str, parallel: str, transport: str = SHARED) -> Outcome:
        decks, steps = MODELS[model]
        with tempfile.TemporaryDirectory() as directory:
            settings = [f"parallel={parallel}", f"train.steps={steps}", f"output.dir={directory}"]
            arguments = [*decks, *settings, "output.checkpoint_every=never"]
            arguments += ["--cluster", self.cluster(transport, self.ranks)]
            launch = ["mpirun", "-n", str(self.ranks), self.weft, "run"]
            log = output_of([*launch, *arguments], TRANSPORTS[transport])
            lines = (Path(directory) / "metrics.jsonl").read_text().splitlines()
        seconds = [json.loads(line)["seconds"] for line in lines[WARM_UP_STEPS:]]
        last = log[log.index("a step: predicted") :].splitlines()[0]
        figures = [float(n) * UNITS[unit] for n, unit in re.findall(r"([\d.]+) (\w+)", last)]
        choice = re.search(r"the search chose ([^;\n]*)", log)
        return Outcome(
            figures[0], steady(seconds), figures[2], figures[3], choice[1] if choice else ""
        )

    def add_round(self, model: str, layout: str, transport: str) -> None:
        outcome = self.run(model, HAND_WRITTEN[model.split()[0]][layout], transport)
        with self.record.open("a") as file:
            print(json.dumps([[model, layout, transport], asdict(outcome)]), file=file)

    def rounds(self, model: str, layout: str, transport: str) -> list[Outcome]:
        lines = self.record.read_text().splitlines() if self.record.exists() else []
        key = [model, layout, transport]
        return [Outcome(**outcome) for own, outcome in map(json.loads, lines) if own == key]


def summarise(what: str, errors: Sequence[float]) -> tuple[float, float]:
    median, worst = statistics.median(map(abs, errors)), max(map(abs, errors))
    print(f"{what}: off by {median:.1%} at the median and {worst:.1%} at worst, of {len(errors)}")
    return median, worst


def accuracy(bench: Bench) -> bool:
    """Other work only adds time, so the least prediction and step of all rounds count."""
    holds = True
    for transport in TRANSPORTS:
        bench.cluster(transport, bench.ranks)
        print(f"\n{transport}\n")
        print_header("Deck", "Layout", "Step, ms", "Prediction", "Memory, MiB", "Prediction")
        times, sizes = [], []
        for model, name in PAIRS:
            bench.add_round(model, name, transport)
            rounds = bench.rounds(model, name, transport)
            outcome = min(rounds, key=lambda each: each.seconds)
            times.append(min(each.predicted_seconds for each in rounds) / outcome.seconds - 1)
            sizes.append(outcome.predicted_bytes / outcome.bytes - 1)
            step, memory = f"{1e3 * outcome.seconds:.1f}", f"{outcome.bytes / 2**20:.1f}"
            print_row(model, name, step, f"{times[-1]:+.1%}", memory, f"{sizes[-1]:+.1%}")
        median, worst = summarise("\ntime", times)
        holds &= summarise("memory", sizes)[1] <= 0.05 and median <= 0.10 and worst <= 0.25
    return holds


def versus(bench: Bench) -> bool:
    """The search takes three turns with the two fastest layouts and with data parallel."""
    bench.cluster(SHARED, bench.ranks)
    print_header("Deck", "Searched", "ms", "Best by hand", "ms", "Ratio", "Data parallel, ms")
    holds = True
    for model, layouts in HAND_WRITTEN.items():
        first = {}
        for name in layouts:
            if not bench.rounds(model, name, SHARED):
                bench.add_round(model, name, SHARED)
            first[name] = min(each.seconds for each in bench.rounds(model, name, SHARED))
        close = sorted(layouts, key=first.__getitem__)[:2]
        sections = {"auto": "auto"} | {name: layouts[name] for name in [*close, "data"]}
        runs: dict[str, list[Outcome]] = {name: [] for name in sections}
        for name in 3 * list(sections):
            runs[name].append(bench.run(model, sections[name]))
        ms = {name: 1e3 * min(run.seconds for run in own) for name, own in runs.items()}
        best = min(ms.keys() - {"auto"}, key=ms.__getitem__)
        ratio = ms["auto"] / ms[best]
        cells = [f"{ms['auto']:.1f}", best, f"{ms[best]:.1f}", f"{ratio:.3f}", f"{ms['data']:.1f}"]
        print_row(model, runs["auto"][0].choice, *cells)
        holds &= ratio <= 1.03 and (model != "wide" or ms["data"] >= 1.5 * ms["auto"])
    return holds


def budget(bench: Bench) -> bool:
    bench.cluster(SHARED, bench.ranks)
    print_header("Deck", "Data parallel, MiB", "Budget", "Searched", "Measured", "Step ratio")
    holds = True
    for model, share in (("gpt", 0.5), ("gpt", 0.25), ("wide", 0.55), ("unet large", 0.6)):
        plain = bench.run(model, data_parallel())
        allowed = int(share * plain.bytes / 2**20)
        found = bench.run(model, f"{{memory: {allowed}MiB}}")
        cells = [f"{found.bytes / 2**20:.1f}", f"{found.seconds / plain.seconds:.2f}"]
        print_row(model, f"{plain.bytes / 2**20:.0f}", allowed, found.choice, *cells)
        holds &= found.bytes <= allowed * 2**20
    return holds


def timed_plan(weft: str, arguments: Sequence[str]) -> tuple[dict[str, Any], float, float]:
    """The plan, and the CPU seconds and peak bytes of the whole command."""
    with subprocess.Popen([weft, "plan", *arguments, "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"weft plan {' '.join(arguments)} failed")
    return json.loads(text), usage.ru_utime + usage.ru_stime, 1024.0 * usage.ru_maxrss


def search(bench: Bench) -> bool:
    titles = ["Searched", "Step", "Best Megatron layout", "Step"]
    print_header("Model", "Ranks", "`weft plan`", "Its memory", *titles)
    holds = True
    for job in LARGE_JOBS:
        common = [*job.decks, "--ranks", str(job.ranks)]
        if job.layouts:
            common += ["--cluster", str(ROOT / "inputs/clusters/h100_nodes.yaml")]
        plan, seconds, peak = timed_plan(bench.weft, common)
        holds &= seconds < job.seconds and peak < 4e9
        usual = {}
        for name, layout in job.layouts.items():
            other = timed_plan(bench.weft, [f"parallel={layout}", *common])[0]
            if other["peak_bytes"] <= other["budget_bytes"]:
                usual[name] = other["step_seconds"]
        cells = [describe(plan["parallel"]), f"{plan['step_seconds']:.3g} s", "", ""]
        if usual:
            best = min(usual, key=usual.__getitem__)
            cells[2:] = [best, f"{usual[best]:.3g} s"]
            holds &= plan["step_seconds"] <= usual[best]
        print_row(job.name, job.ranks, f"{seconds:.2f} s", f"{peak / 1e6:.0f} MB", *cells)
    return holds


def describe(section: dict[str, Any]) -> str:
    parts = [" x ".join(f"{axis} {size}" for axis, size in section["mesh"].items())]
    if "zero" in section:
        parts.append(f"zero {section['zero']['stage']}")
    if "pipeline" in section:
        parts.append(section["pipeline"]["schedule"])
    if "micro_batches" in section:
        parts.append(f"{section['micro_batches']} micro-batches")
    if "recompute" in section:
        parts.append("recomputation")
    return ", ".join(parts)


def main() -> int:
    parts: dict[str, Callable[[Bench], bool]] = {
        part.__name__: part for part in (accuracy, versus, budget, search)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--keep", type=Path, help="a file of rounds, to which `accuracy` adds one")
    add_build_option(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part '{unknown.pop()}'")
    print(machine())
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        record = options.keep or Path(scratch) / "rounds.jsonl"
        bench = Bench(program(options.build, "weft"), 2, Path(scratch), record)
        for name in options.parts or parts:
            print()
            if not parts[name](bench):
                failed.append(name)
    if failed:
        print(f"\nshort of the target: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
