#!/usr/bin/env python3
"""Draws docs/plan.svg: the plan that the README's layout gives inputs/gpt.yaml on 8 ranks."""

import argparse
import json
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from chart import rectangle, text
from common import ROOT, add_build_option, output_of, program

RANKS = 8
WIDTH, MARGIN = 1000, 16  # the first is that of the figures of `weft plan --html`
VALUES = ["h.0.ln2", "h.0.up.weight", "h.0.up.bias", "h.0.up", "h.0.down.weight", "h.0.out"]
AXES = {"dp": "#9863c2", "mp": "#2d9bb0"}
WHOLE = "#c5ccd4"
ROLES = {"forward": "#3a76c4", "backward": "#d9802b", "update": "#3c9a6b", "waiting": "#e6e9ed"}


def find(pattern: str, words: str) -> re.Match[str]:
    return re.search(pattern, words, re.DOTALL) or sys.exit(f"nothing matches {pattern}")


def heading(y: float, words: str, colours: dict[str, str]) -> list[str]:
    parts = [text(0, y, words, 'font-size="17" font-weight="bold"')]
    for i, (name, colour) in enumerate(colours.items()):
        x = WIDTH - 110 * (len(colours) - i)
        parts += [rectangle(x, y - 11, 12, 12, colour), text(x + 17, y, name)]
    return parts


def shards(plan: dict[str, Any], top: float) -> list[str]:
    """A strip for each dim of each value, cut into as many parts as the dim is."""
    mesh = plan["parallel"]["mesh"]
    rest = RANKS // math.prod(size for size in mesh.values() if size != "rest")
    sizes = {axis: rest if size == "rest" else size for axis, size in mesh.items()}
    parts = []
    for column, name in enumerate(VALUES):
        value, left = plan["values"][name], column * WIDTH / len(VALUES)
        axes = [names[0] if names else "_" for names in value["layout"]]
        parts.append(text(left, top, name, 'font-weight="bold"'))
        for dim, axis in enumerate(axes):
            count = sizes.get(axis, 1)
            width = 40 / count
            for part in range(count):
                x = left + 48 * dim + width * part
                parts.append(rectangle(x, top + 10, width - 2, 20, AXES.get(axis, WHOLE)))
            parts.append(text(left + 48 * dim, top + 47, str(value["shape"][dim])))
    return parts


def timeline(page: str) -> tuple[int, str]:
    """The height and the shapes of the page's figure, without what needs its style sheet."""
    figure = find(r'<h2>Timeline</h2>.*?<svg [^>]*height="(\d+)"[^>]*>(.*?)</svg>', page)
    shapes = re.sub(r">(<title>[^<]*</title>)?</rect>", "/>\n", figure[2]).replace(' class=""', "")
    shapes = shapes.replace("var(--well)", ROLES["waiting"]).replace("var(--line)", WHOLE)
    return int(figure[1]), shapes.replace('class="on"', 'fill="#fff"')


def draw(plan: dict[str, Any], page: str) -> str:
    lanes_height, lanes = timeline(page)
    splits = {f"split on {axis}": colour for axis, colour in AXES.items()} | {"whole": WHOLE}
    parts = [
        *heading(16, "The dims of a feed-forward layer, from the two pins", splits),
        *shards(plan, 46),
        *heading(134, "A simulated step, with the number of each micro-batch", ROLES),
        f'<g transform="translate(0 148)">{lanes}</g>',
    ]
    width, height = WIDTH + 2 * MARGIN, 148 + lanes_height + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" height="{height}" font-family="sans-serif" font-size="14">',
            rectangle(0, 0, width, height, "#fff"),
            f'<g transform="translate({MARGIN} {MARGIN})" fill="#222">',
            *parts,
            "</g></svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_option(parser)
    weft = program(parser.parse_args().build, "weft")
    with tempfile.TemporaryDirectory() as scratch:
        layout, page = Path(scratch) / "layout.yaml", Path(scratch) / "plan.html"
        layout.write_text(find(r"```yaml\n(parallel:.*?)```", (ROOT / "README.md").read_text())[1])
        decks = [str(ROOT / "inputs" / "gpt.yaml"), str(layout)]
        command = [weft, "plan", *decks, "--ranks", str(RANKS), "--json", "--html", str(page)]
        picture = draw(json.loads(output_of(command)), page.read_text())
    (ROOT / "docs" / "plan.svg").write_text(picture)


if __name__ == "__main__":
    main()
