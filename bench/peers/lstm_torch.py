"""Prints the seconds of each training step of the twin of bench/decks/lstm.yaml, as JSON.

usage: lstm_torch.py VARIABLES THREADS STEPS      (the deck's `vars`, as JSON)
"""

import json
import sys
import time

import torch
from torch import nn


def main() -> None:
    sizes = json.loads(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    width, both = sizes["width"], sizes["bidirectional"]
    embed = nn.Embedding(2000, width)
    lstm = nn.LSTM(width, width, sizes["layers"], bidirectional=both)
    head = nn.Linear(2 * width if both else width, 10)
    optimizer = torch.optim.SGD(nn.ModuleList([embed, lstm, head]).parameters(), lr=0.1)
    # Time comes first, as PyTorch's fused kernel prefers.
    words = torch.randint(2000, (sizes["time"], sizes["batch"]))
    label = torch.randint(10, (sizes["batch"],))
    seconds = []
    for _ in range(int(sys.argv[3])):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(lstm(embed(words))[0].mean(0)), label).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
