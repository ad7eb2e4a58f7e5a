"""Answers the calls of released.py. Here `ssl_toolbox` is the earlier package, with its own module names."""

import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ssl_toolbox


def answer(train: np.ndarray, given: np.ndarray, test: np.ndarray, seed: int) -> dict[str, Any]:
    """The fields of an `Answer`."""
    with tempfile.TemporaryDirectory() as out:
        result = ssl_toolbox.fit((train, given), out, seed=seed)
        predictor = ssl_toolbox.load(result.checkpoint, device="cpu")
    with torch.no_grad():
        probabilities = predictor.network(torch.from_numpy(test).float()).logits.softmax(1).numpy()
    findings = result.findings
    pool, estimate = sorted(findings.predictions, key=lambda each: int(each.path)), findings.estimate
    return {
        "guesses": np.array(predictor.classes, dtype=int)[probabilities.argmax(1)],
        "confidence": probabilities.max(1),
        "flagged": np.array([int(issue.path) for issue in findings.issues]),
        "pool_guesses": np.array([int(each.label or -1) for each in pool]),
        "pool_confidence": np.array([each.confidence for each in pool]),
        "unknown_scores": np.array([each.unknown_score for each in pool]),
        "interval": estimate and tuple(estimate.accuracy),
        "balanced_interval": estimate and tuple(estimate.balanced_accuracy),
        "noise_rate": findings.noise_rate,
    }


def fill_cache(paths: list[Path], features: np.ndarray, image_size: int) -> None:
    """Saves a second extraction, once a few images have shown that it would give these numbers."""
    from ssl_toolbox.data.feature_cache import cached_features
    from ssl_toolbox.models.encoded import DEFAULT_BACKBONE
    from ssl_toolbox.models.encoder_loading import load_encoder

    from ssl_toolbox.data.images.decoding import load_image

    encoder, rows = load_encoder(DEFAULT_BACKBONE, image_size), torch.from_numpy(features)
    crops = [encoder.crop(load_image(str(path), at_least=2 * image_size).convert("RGB")) for path in paths[:8]]
    with torch.no_grad():
        torch.testing.assert_close(encoder.embed_crops(torch.stack(crops)).half(), rows[:8], atol=1e-3, rtol=2e-3)
    cached_features(paths, dict(zip(paths, rows, strict=True)).get, lambda batch: batch, encoder.fingerprint())


def round_seconds(listing: Path, corrections: Path, image_size: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        ssl_toolbox.fit(listing, out, corrections=corrections, image_size=image_size)
        return time.perf_counter() - started


def main() -> None:
    assert Path(ssl_toolbox.__file__).is_relative_to(os.environ["PYTHONPATH"]), "this is not the released package"
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever is printed must stay out of the replies
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[name](*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    main()
