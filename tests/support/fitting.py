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


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(path, answers, **dialect):
    rows = [{**row, "label": answers.get(Path(row["path"]).name, "")} for row in table(path)]
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
