#!/usr/bin/env python3
"""Times training steps of GPT-2 124M in bf16 on one GPU, in Weft and in PyTorch."""

import argparse
import statistics
import sys
from pathlib import Path

from common import DECKS, add_build_option, output_of, print_header, print_row, program, train

SIZES = {"layers": 12, "width": 768, "vocabulary": 50304, "context": 1024}
WARM_UP_STEPS = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_option(parser)
    for name, default in {**SIZES, "batch": 8, "steps": 30}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="(default: %(default)s)")
    parser.add_argument(
        "--device", default="cuda", help="PyTorch's; cpu suits a CPU build (default: cuda)"
    )
    options = parser.parse_args()
    if options.steps <= WARM_UP_STEPS:
        parser.error(f"--steps must be more than the {WARM_UP_STEPS} that are not timed")
    return options


def weft_seconds(options: argparse.Namespace, graph: bool) -> list[float]:
    arguments = [
        str(DECKS / "gpt2.yaml"),
        *(f"vars.{name}={getattr(options, name)}" for name in SIZES),
        f"data.batch={options.batch}",
        f"train.steps={options.steps}",
        f"train.cuda_graph={str(graph).lower()}",
    ]
    return [float(s["seconds"]) for s in train([program(options.build, "weft")], 1, arguments)]


# In a process of its own, so that no run finds the GPU's memory taken by another.
def torch_seconds(options: argparse.Namespace, compiled: bool) -> list[float]:
    names = [*SIZES, "batch", "steps", "device"]
    command = [sys.executable, str(Path(__file__).with_name("gpt2_torch.py"))]
    command += [f"--{name}={getattr(options, name)}" for name in names]
    return [float(line) for line in output_of(command + ["--compile"] * compiled).split()]


def main() -> int:
    options = parse_arguments()
    tokens = options.batch * options.context
    print(f"{options.batch} sequences of {options.context} tokens in a step\n")
    print_header("Program", "Step", "Tokens/s")
    failures = []
    for name, measure, switch in [
        ("Weft", weft_seconds, False),
        ("Weft, CUDA graph", weft_seconds, True),
        ("PyTorch", torch_seconds, False),
        ("PyTorch, torch.compile", torch_seconds, True),
    ]:
        try:
            seconds = statistics.median(measure(options, switch)[WARM_UP_STEPS:])
            print_row(name, f"{1e3 * seconds:.1f} ms", f"{tokens / seconds:,.0f}")
        except SystemExit as failure:
            print_row(name, "failed", "")
            failures.append(f"\n{name}: {failure}")
    print(*failures, sep="\n", end="", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
