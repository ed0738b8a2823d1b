#!/usr/bin/env python3
"""Checks what ZeRO, spatial splits, recomputation and 1F1B save, in measured resident memory."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import DECKS, ROOT, add_build_option, machine, print_header, print_row, program, train

# Memory does not depend on the number of cores, so ranks may share them.
SHARED_CORES = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}
GPT = str(DECKS / "gpt.yaml")


class Meter:
    """Measures in MiB, and for the rank that holds the most."""

    def __init__(self, weft: str) -> None:
        self.weft = weft
        self.idle: dict[int, float] = {}

    def peaks(self, ranks: int, arguments: list[str]) -> list[float]:
        with tempfile.TemporaryDirectory() as results:
            wrapped = [sys.executable, str(ROOT / "bench" / "peak_memory.py"), results, self.weft]
            train(wrapped, ranks, [*arguments, "train.steps=2"], SHARED_CORES)
            return [int(file.read_text()) / 2**20 for file in Path(results).iterdir()]

    def above_idle(self, ranks: int, *arguments: str) -> float:
        if ranks not in self.idle:
            self.idle[ranks] = min(self.peaks(ranks, [str(DECKS / "idle.yaml")]))
        return max(self.peaks(ranks, list(arguments))) - self.idle[ranks]


def report(claim: str, measured: str, figure: str, bound: str, holds: bool) -> bool:
    print_row(claim, measured, figure, bound, "yes" if holds else "NO")
    return holds


def report_quarter(claim: str, whole: float, part: float) -> bool:
    measured = f"{whole:.0f} on 1 rank, {part:.0f} on 4"
    return report(claim, measured, f"{part / whole:.1%}", "at most 35%", part <= 0.35 * whole)


def zero(meter: Meter) -> bool:
    model = [GPT, "vars.width=768", "vars.depth=12", "vars.context=16", "data.batch=4"]
    layout = "parallel={mesh: {dp: 4}, data: dp, zero: {axis: dp, stage: 3}}"
    whole = meter.above_idle(1, *model)
    return report_quarter("ZeRO-3", whole, meter.above_idle(4, *model, layout))


def spatial(meter: Meter) -> bool:
    model = [str(ROOT / "inputs" / "unet.yaml"), str(DECKS / "random_fields.yaml")]
    size = "vars.side=1024"
    whole = meter.above_idle(1, *model, size)
    results = []
    for name, axes, split in [("strips", "y: 4", "y"), ("tiles", "y: 2, x: 2", "y, x")]:
        pins = f"medium: [_, _, {split}], pressure: [_, _, {split}]"
        layout = f"parallel={{mesh: {{{axes}}}, shard: {{{pins}}}}}"
        part = meter.above_idle(4, *model, size, layout)
        results.append(report_quarter(f"U-Net in {name}", whole, part))
    return all(results)


def recompute(meter: Meter) -> bool:
    model = [GPT, "vars.width=192", "vars.depth=12"]
    # With one short sample, all that is left is weights, their gradients and the optimiser's state.
    state = meter.above_idle(1, *model, "data.batch=1", "vars.context=2")
    kept = meter.above_idle(1, *model) - state
    layout = "parallel={mesh: {dp: 1}, data: dp, recompute: [h.*]}"
    recomputed = meter.above_idle(1, *model, layout) - state
    measured = f"activations: {kept:.0f} without, {recomputed:.0f} with; {state:.0f} of state"
    ratio = kept / recomputed
    return report("Recomputation", measured, f"{ratio:.1f} times less", "at least 3", ratio >= 3)


def pipeline(meter: Meter) -> bool:
    def peak(schedule: str, count: int) -> float:
        model = [GPT, "vars.width=192", "vars.depth=8", f"data.batch={4 * count}"]
        stages = f"mesh: {{pp: 4}}, pipeline: {{axis: pp, schedule: {schedule}}}"
        return meter.above_idle(4, *model, f"parallel={{{stages}, micro_batches: {count}}}")

    few, many = peak("1f1b", 4), peak("1f1b", 16)
    # GPipe keeps every micro-batch, which shows that this measurement can see growth.
    control = peak("gpipe", 16)
    measured = f"{few:.0f} with 4 micro-batches, {many:.0f} with 16; {control:.0f} under `gpipe`"
    return report("`1f1b`", measured, f"{many / few - 1:+.1%}", "at most +5%", many <= 1.05 * few)


CLAIMS: dict[str, Callable[[Meter], bool]] = {
    claim.__name__: claim for claim in (zero, spatial, recompute, pipeline)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="*", help=f"any of {', '.join(CLAIMS)} (default: all)")
    add_build_option(parser)
    options = parser.parse_args()
    for name in options.claims:
        if name not in CLAIMS:
            parser.error(f"unknown claim '{name}'; choose from {', '.join(CLAIMS)}")

    meter = Meter(program(options.build, "weft"))
    print(f"{machine()}\n")
    print_header("Claim", "MiB above an idle rank", "Result", "Bound", "Holds")
    results = [CLAIMS[name](meter) for name in options.claims or CLAIMS]
    idle = ", ".join(f"{size:.0f} MiB in a run of {n}" for n, size in sorted(meter.idle.items()))
    print(f"\nAn idle rank holds {idle}.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
