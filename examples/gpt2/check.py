"""Compares Weft's GPT-2 loss on the start of a text with the transformers library's.

On one rank, with a tensor split and with a pipeline, the loss must be within 1e-4, and a few steps
of fine-tuning on the same tokens must lower it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from convert import MODEL, prepare, tokenize
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
BATCH = 4
CONTEXT = 64
STEPS = 3
TOLERANCE = 1e-4
LAYOUTS = {
    "one rank": (1, []),
    "tensor split": (2, [ROOT / "inputs/layouts/gpt_tensor.yaml"]),
    "pipeline": (2, [ROOT / "inputs/layouts/gpt_pipeline.yaml"]),
}


def reference_loss(model: str, tokens: list[int]) -> float:
    ids = torch.tensor(tokens)
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(model)(ids[:-1].view(BATCH, CONTEXT)).logits
    return float(torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:]))


def weft_losses(weft: Path, ranks: int, decks: list[Path], run: Path) -> list[float]:
    """A step logs the loss before its update, so the first is that of the published weights."""
    settings = [
        f"data.batch={BATCH}",
        f"vars.context={CONTEXT}",
        f"train.steps={STEPS}",
        f"output.dir={run}",
        "output.checkpoint_every=never",
    ]
    command = ["mpirun", "-n", str(ranks), str(weft), "run", *map(str, decks), *settings]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["loss"] for line in lines]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--weft", type=Path, default=ROOT / "build/bin/weft")
    parser.add_argument("--model", default=MODEL, help="a name on the model hub, or a folder")
    arguments = parser.parse_args()
    needed = BATCH * CONTEXT + 1
    tokens = tokenize(arguments.model, arguments.text)[:needed]
    if len(tokens) < needed:
        parser.error(f"the text has {len(tokens)} tokens, and the check needs {needed}")

    expected = reference_loss(arguments.model, tokens)
    print(f"{'transformers':14}{expected:.7f}")
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(arguments.model, tokens, folder)
        for index, (name, (ranks, layout)) in enumerate(LAYOUTS.items()):
            decks = [folder / "gpt2.yaml", *layout]
            first, *_, last = weft_losses(arguments.weft, ranks, decks, folder / f"run{index}")
            error = abs(first - expected)
            print(f"{name:14}{first:.7f}  off by {error:.1e}; {last:.7f} after {STEPS - 1} updates")
            passed = passed and error <= TOLERANCE and last < first
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
