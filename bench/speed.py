#!/usr/bin/env python3
"""Times training steps, as a share of oneDNN's rate on large products on as many cores."""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from common import (
    DECKS,
    add_build_option,
    machine,
    output_of,
    print_header,
    print_row,
    program,
    train,
)

WARM_UP_STEPS = 3
WORKLOADS = ["gpt", "mlp", "cnn", "wide"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "decks", nargs="*", default=WORKLOADS, help=f"deck files, or any of {', '.join(WORKLOADS)}"
    )
    add_build_option(parser)
    parser.add_argument("--ranks", type=int, default=2, help="one core each (default: 2)")
    parser.add_argument(
        "--precision", choices=["f32", "bf16"], action="append", help="may repeat (default: f32)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key of the decks",
    )
    parser.add_argument(
        "--at-least", type=float, default=0, metavar="PERCENT", help="fail below this share"
    )
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    if not 1 <= options.ranks <= cores:
        parser.error(f"--ranks must be from 1 to {cores}, the number of cores")
    return options


def limit(build: Path, cores: int, precision: str) -> float:
    command = [program(build, "weft-limit"), str(cores), precision]
    return float(json.loads(output_of(command))["flops_per_second"])


def step_seconds(weft: str, ranks: int, arguments: list[str]) -> float:
    steps = train([weft], ranks, arguments)[WARM_UP_STEPS:]
    if not steps:
        sys.exit(f"{arguments[0]} must run more than {WARM_UP_STEPS} steps")
    return statistics.median(float(step["seconds"]) for step in steps)


def main() -> int:
    options = parse_arguments()
    weft = program(options.build, "weft")
    print(f"{machine()}; {options.ranks} ranks of one thread\n")
    print_header("Deck", "Precision", "Step", "Model GFLOP", "GFLOP/s", "Limit", "Share")
    lowest = 100.0
    for precision in options.precision or ["f32"]:
        before = limit(options.build, options.ranks, precision)
        for name in options.decks:
            deck = DECKS / f"{name}.yaml" if name in WORKLOADS else Path(name)
            arguments = [str(deck), f"train.precision={precision}", *options.set]
            plan = output_of([weft, "plan", *arguments, "--ranks", str(options.ranks), "--json"])
            flops = float(json.loads(plan)["model_flops"])
            seconds = step_seconds(weft, options.ranks, arguments)
            # A disturbance can only lower a measured limit, which would flatter the share.
            after = limit(options.build, options.ranks, precision)
            best, before = max(before, after), after
            share = 100 * flops / seconds / best
            lowest = min(lowest, share)
            print_row(
                deck.stem,
                precision,
                f"{1e3 * seconds:.1f} ms",
                f"{flops / 1e9:.1f}",
                f"{flops / seconds / 1e9:.0f}",
                f"{best / 1e9:.0f}",
                f"{share:.0f}%",
            )
    if lowest < options.at_least:
        sys.exit(f"a share of {lowest:.1f}% is below the {options.at_least:g}% asked for")
    return 0


if __name__ == "__main__":
    sys.exit(main())
