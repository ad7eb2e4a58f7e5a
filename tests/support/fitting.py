"""Synthetic photos for `fit`, and its tables."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"007": (200, 60, 60), "=blé": (60, 200, 60), "NA": (60, 60, 200)}
WRONG = {"007/wrong0.png": "NA", "NA/wrong1.png": "=blé"}


def photo(name, seed):
    blotches = np.random.default_rng(seed).normal(COLOURS[name], 30, (4, 4, 3))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize((24, 24), Image.Resampling.NEAREST)


def save(path, name, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    photo(name, seed).save(path)


def lit_channels(folder):
    """A label says that a colour channel is lit. The first image lacks "red", and the second has a wrong "red"."""
    rng, lines = np.random.default_rng(0), ["path,labels"]
    for number in range(112):
        lit = [(1 + number % 7) >> bit & 1 for bit in range(3)]
        blotches = rng.normal(40 + 170 * np.array(lit), 35, (4, 4, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(blotches).resize((16, 16), Image.Resampling.NEAREST).save(folder / f"{number}.png")
        names = ";".join(name for name, on in zip(["red", "green", "blue"], lit, strict=True) if on)
        lines.append(f"{number}.png,{ {0: 'none', 1: 'red;green'}.get(number, names) if number < 98 else '' }")
    (folder / "list.csv").write_text("\n".join(lines))
    return folder


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(path, answers, **dialect):
    rows = [{**row, "label": answers.get(Path(row["path"]).name, "")} for row in table(path)]
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
