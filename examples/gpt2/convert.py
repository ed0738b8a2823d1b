"""Prepares a folder in which Weft fine-tunes GPT-2 on a text: weights, tokens and the deck."""

import argparse
import shutil
import struct
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
LAYERS = {
    "ln_1": "ln1",
    "ln_2": "ln2",
    "attn.c_proj": "attn.out",
    "mlp.c_fc": "up",
    "mlp.c_proj": "down",
}


def weft_weights(published: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """GPT-2 keeps a block's matrices as [inputs, outputs], and q, k and v in one."""
    weights = {}
    for name, tensor in published.items():
        if not name.startswith("h."):
            weights[name] = tensor
            continue
        _, block, *path, kind = name.split(".")
        layer = ".".join(path)
        value = tensor.t()
        if layer == "attn.c_attn":
            for part, third in zip("qkv", value.chunk(3), strict=True):
                weights[f"h.{block}.attn.{part}.{kind}"] = third
        else:
            weights[f"h.{block}.{LAYERS[layer]}.{kind}"] = value
    return {
        name: tensor.detach().clone(memory_format=torch.contiguous_format)
        for name, tensor in weights.items()
    }


def tokenize(model: str, text: Path) -> list[int]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    return list(tokenizer.encode(text.read_text(encoding="utf-8"), verbose=False))


def prepare(model: str, tokens: list[int], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    network = AutoModelForCausalLM.from_pretrained(model).transformer
    save_file(weft_weights(dict(network.named_parameters())), folder / "gpt2.safetensors")
    (folder / "tokens.bin").write_bytes(struct.pack(f"<{len(tokens)}H", *tokens))
    shutil.copy(Path(__file__).with_name("gpt2.yaml"), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--to", type=Path, default=Path("runs/gpt2-files"))
    parser.add_argument("--model", default=MODEL, help="a name on the model hub, or a folder")
    arguments = parser.parse_args()
    tokens = tokenize(arguments.model, arguments.text)
    prepare(arguments.model, tokens, arguments.to)
    print(f"{len(tokens)} tokens; now: weft run {arguments.to / 'gpt2.yaml'}")


if __name__ == "__main__":
    main()
