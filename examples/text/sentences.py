"""Text as a plugin: CSV files of sentences, a frozen sentence encoder, a view that drops tokens, and a small model."""

import csv
import hashlib
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox import (
    DATASETS,
    MODELS,
    NO_LABEL,
    TRANSFORMS,
    BelowOne,
    DataError,
    Network,
    Positive,
    PositiveInt,
    Samples,
    Source,
    atomic_write,
)

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
Sentence = dict[str, Tensor]
"""Its "tokens" are the encoder's state for each token. Its "mask" is all ones, so that padding reads as zeros."""


@DATASETS.register_module(name="Sentences")
def sentences(train: str, test: str, encoder: str = ENCODER, cache: str = "data/encoded") -> Source:
    """Two CSV files with the columns `text` and `category`. A training row without a category is unlabelled."""
    tables = [read_table(Path(file)) for file in (train, test)]
    classes = sorted({category for _, categories in tables for category in categories} - {""})
    numbers = {name: number for number, name in enumerate(classes)}

    def samples(texts: list[str], categories: list[str]) -> Samples:
        labels = [numbers.get(category, NO_LABEL) for category in categories]
        return Samples(encode(texts, encoder, Path(cache)), labels, truth=labels, names=texts)

    return Source(samples(*tables[0]), classes, test=samples(*tables[1]))


def read_table(file: Path) -> tuple[list[str], list[str]]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            rows = list(csv.DictReader(stream, restval=""))
        return [row["text"] for row in rows], [row["category"].strip() for row in rows]
    except (OSError, UnicodeError, KeyError) as error:
        raise DataError(f"{file} should be a UTF-8 CSV file with the columns text and category ({error}).") from error


def encode(texts: list[str], encoder: str = ENCODER, cache: Path = Path("data/encoded")) -> list[Sentence]:
    """The encoder is frozen, so each text goes through it once, and later runs read the result."""
    file = cache / f"{hashlib.sha256(repr((encoder, texts)).encode()).hexdigest()[:16]}.pt"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as stream:
            torch.save(_token_states(texts, encoder), stream)
    states, lengths = torch.load(file)
    return [{"tokens": tokens, "mask": torch.ones(len(tokens))} for tokens in states.split(lengths.tolist())]


@torch.no_grad()
def _token_states(texts: list[str], encoder: str) -> tuple[Tensor, Tensor]:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder).eval()
    states = [torch.empty(0)] * len(texts)
    for rows in torch.tensor([len(text) for text in texts]).argsort().split(64):  # like lengths need little padding
        batch = tokenizer([texts[row] for row in rows], padding=True, truncation=True, return_tensors="pt")
        for row, own, mask in zip(rows, model(**batch).last_hidden_state, batch["attention_mask"], strict=True):
            states[row] = own[mask.bool()].half()
    return torch.cat(states), torch.tensor([len(own) for own in states])


@TRANSFORMS.register_module()
class DropTokens:
    """Drops each token but one with the probability `tokens`, and zeroes each dimension with that of `dimensions`."""

    def __init__(self, tokens: BelowOne, dimensions: BelowOne = 0.0) -> None:
        self.tokens, self.dimensions = tokens, dimensions

    def __call__(self, sentence: Sentence) -> Sentence:
        draws = torch.rand(len(sentence["mask"]))
        kept = (draws >= self.tokens) | (draws == draws.max())
        is_left = torch.rand(sentence["tokens"].shape[1]) >= self.dimensions
        return {"tokens": sentence["tokens"][kept] * is_left, "mask": sentence["mask"][kept]}


class _Head(nn.Linear):
    def forward(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        return super().forward(features)


@MODELS.register_module()
class TokenPooling(Network):
    """A weighted mean of a sentence's tokens, and a linear head. It starts as the encoder's own plain mean."""

    def __init__(self, num_classes: PositiveInt, width: PositiveInt = 384, scale: Positive = 10.0) -> None:
        super().__init__()
        self.attention, self.scale = nn.Parameter(torch.zeros(width)), scale
        self.head, self.projection = _Head(width, num_classes), nn.Linear(width, 64)

    def embed(self, inputs: Sentence) -> Tensor:
        scores = (inputs["tokens"] @ self.attention).masked_fill(inputs["mask"] == 0, -torch.inf)
        return self.scale * F.normalize((scores.softmax(1)[:, None] @ inputs["tokens"])[:, 0])

    def project(self, features: Tensor) -> Tensor:
        return F.normalize(self.projection(features))
