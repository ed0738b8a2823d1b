"""Trains the model of decks/gpt2.yaml in PyTorch, and prints the seconds of each step."""

import argparse
import time
from typing import Any

import torch
from torch import nn
from torch.nn import functional

HEAD_WIDTH = 64


def make_model(options: argparse.Namespace) -> Any:
    width = options.width
    layers = [
        nn.ModuleDict(
            {
                "ln1": nn.LayerNorm(width),
                "qkv": nn.Linear(width, 3 * width),
                "out": nn.Linear(width, width),
                "ln2": nn.LayerNorm(width),
                "up": nn.Linear(width, 4 * width),
                "down": nn.Linear(4 * width, width),
            }
        )
        for _ in range(options.layers)
    ]
    tables = {
        "wte": nn.Embedding(options.vocabulary, width),
        "wpe": nn.Embedding(options.context, width),
    }
    for table in tables.values():
        nn.init.normal_(table.weight, std=0.02)
    return nn.ModuleDict({**tables, "h": nn.ModuleList(layers), "ln_f": nn.LayerNorm(width)})


def loss_of(model: Any, tokens: Any, targets: Any) -> Any:
    x = model.wte(tokens) + model.wpe.weight
    for layer in model.h:
        heads = layer.qkv(layer.ln1(x)).unflatten(-1, (3, -1, HEAD_WIDTH))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + layer.out(mixed.transpose(1, 2).flatten(2))
        x = x + layer.down(functional.gelu(layer.up(layer.ln2(x)), approximate="tanh"))
    logits = functional.linear(model.ln_f(x), model.wte.weight)
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["layers", "width", "vocabulary", "context", "batch", "steps"]:
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()

    device = torch.device(options.device)
    model = make_model(options).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    forward = torch.compile(loss_of) if options.compile else loss_of
    shape = (options.steps, 2, options.batch, options.context)
    for tokens, targets in torch.randint(options.vocabulary, shape, device=device):
        start = time.perf_counter()
        with torch.autocast(device.type, dtype=torch.bfloat16):
            loss = forward(model, tokens, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for the whole step
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
