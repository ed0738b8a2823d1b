#!/usr/bin/env python3
"""Times an LSTM against PyTorch's, sparse tables of two sizes, and what buckets and `if` save."""

import argparse
import json
import statistics
from collections.abc import Sequence

from common import (
    DECKS,
    ROOT,
    WARM_UP_STEPS,
    add_build_option,
    cores,
    machine,
    output_of,
    print_header,
    print_row,
    program,
    steady,
    train,
)
from variants import KEEP_MEMORY, PROGRAMS, add_environment_option, install

LSTMS = [
    {"batch": 32, "time": 50, "width": 128, "layers": 2, "bidirectional": True},
    {"batch": 64, "time": 100, "width": 256, "layers": 1, "bidirectional": False},
    {"batch": 64, "time": 50, "width": 512, "layers": 1, "bidirectional": False},
]
LSTM_STEPS = 12
TABLES = [100_000, 10_000_000]


def weft_seconds(weft: str, ranks: int, arguments: Sequence[str]) -> float:
    return steady([step["seconds"] for step in train([weft], ranks, arguments)][WARM_UP_STEPS:])


def compare_lstms(weft: str, python: str, rounds: int) -> None:
    print_header("Model", "Cores", "Weft, ms", "PyTorch, ms", "Ratio")
    for sizes in LSTMS:
        deck = [str(DECKS / "lstm.yaml"), f"vars={json.dumps(sizes)}", f"train.steps={LSTM_STEPS}"]
        for count in sorted({1, cores()}):
            twin = [python, str(PROGRAMS / "lstm_torch.py"), json.dumps(sizes), str(count)]
            environment = {**KEEP_MEMORY, "OMP_NUM_THREADS": str(count)}
            ours, theirs = [], []
            for _ in range(rounds):
                ours.append(weft_seconds(weft, count, deck))
                times = json.loads(output_of([*twin, str(LSTM_STEPS)], environment))
                theirs.append(steady(times[WARM_UP_STEPS:]))
            name = ", ".join(f"{key} {value}" for key, value in sizes.items())
            milliseconds = (f"{1e3 * min(times):.1f}" for times in (ours, theirs))
            print_row(name, count, *milliseconds, f"{min(theirs) / min(ours):.2f}")


def compare_tables(weft: str, rounds: int) -> None:
    print_header("Optimiser", "Table", *(f"{rows:,} rows, ms" for rows in TABLES), "Change")
    cases: list[tuple[str, str, list[str]]]
    cases = [(kind, "replicated", []) for kind in ("sgd", "adagrad", "adam")]
    cases.append(("adam", "split by rows", ["parallel.shard={table.weight: [dp]}"]))
    for kind, layout, pins in cases:
        deck = [str(DECKS / "sparse.yaml"), f"train.optimizer={kind}", *pins]
        runs = [
            [weft_seconds(weft, cores(), [*deck, f"vars.rows={rows}"]) for rows in TABLES]
            for _ in range(rounds)
        ]
        small, large = map(min, zip(*runs, strict=True))
        change = f"{large / small - 1:+.1%}"
        print_row(kind, layout, f"{1e3 * small:.2f}", f"{1e3 * large:.2f}", change)


def compare_savings(weft: str, rounds: int) -> None:
    """The mean of an epoch's steps, since those of different buckets differ."""
    print_header("Saving", "Without, ms", "With, ms")
    tagger = [str(ROOT / "inputs" / "tagger_crf.yaml"), "train.epochs=1", "data.test=null"]
    routed = [str(DECKS / "routed.yaml")]
    for name, deck, off in [
        ("buckets", tagger, "data.buckets=null"),
        ("if", routed, "vars.result=both"),
    ]:
        means = [
            min(
                statistics.mean(step["seconds"] for step in train([weft], cores(), arguments))
                for _ in range(rounds)
            )
            for arguments in ([*deck, off], deck)
        ]
        print_row(name, *(f"{1e3 * seconds:.1f}" for seconds in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["lstm", "sparse", "savings"])
    parser.add_argument("--rounds", type=int, default=2, help="runs of each (default: 2)")
    add_build_option(parser)
    add_environment_option(parser)
    options = parser.parse_args()
    weft = program(options.build, "weft")
    print(machine())
    if options.what == "lstm":
        compare_lstms(weft, str(install(options.environment)), options.rounds)
    elif options.what == "sparse":
        compare_tables(weft, options.rounds)
    else:
        compare_savings(weft, options.rounds)


if __name__ == "__main__":
    main()
