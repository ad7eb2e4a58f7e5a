"""Synthetic photos for `fit`, and its tables."""

import csv
import json
import os
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

COLOURS = {"007": (200, 60, 60), "=blé": (60, 200, 60), "NA": (60, 60, 200)}
WRONG = {"007/wrong0.png": "NA", "NA/wrong1.png": "=blé"}


def photo(name, seed, spread=60):
    """Each patch has the same blotches. Different ones would average out, and leave chance near-duplicates."""
    blotches = np.tile(np.random.default_rng(seed).normal(COLOURS[name], spread, (6, 6, 3)), (2, 2, 1))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize((24, 24), Image.Resampling.NEAREST)


def save_backbone(folder):
    """A tiny transformer. Its random weights are NumPy's, which stay the same across the libraries' versions."""
    import transformers

    config = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=16, patch_size=8)
    transformers.Dinov2Model(transformers.Dinov2Config(**config)).save_pretrained(folder)
    rng = np.random.default_rng(int(os.environ.get("BACKBONE_SEED", 0)))
    weights = dict(sorted(load_file(folder / "model.safetensors").items()))
    drawn = {name: rng.normal(0, 0.1, each.shape).astype(each.dtype) for name, each in weights.items() if each.ndim > 1}
    save_file(weights | drawn, folder / "model.safetensors", {"format": "pt"})
    (folder / "preprocessor_config.json").write_text(json.dumps(dict(size=16, image_mean=[0.5] * 3)))


def save(path, name, seed, spread=60):
    path.parent.mkdir(parents=True, exist_ok=True)
    photo(name, seed, spread).save(path)


def lit_channels(folder):
    """A label says that a colour channel is lit. The first image lacks "red", and the second has a wrong "red"."""
    rng, lines = np.random.default_rng(0), ["path,labels"]
    for number in range(112):
        lit = [(1 + number % 7) >> bit & 1 for bit in range(3)]
        blotches = np.tile(rng.normal(40 + 170 * np.array(lit), 50, (4, 4, 3)), (2, 2, 1)).clip(0, 255).astype(np.uint8)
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
    assert set(answers) <= {Path(row["path"]).name for row in rows}
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
