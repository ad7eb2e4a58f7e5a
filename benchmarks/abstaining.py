"""Whether a `fit` model of Flowers rejects out-of-distribution images, in `predict --abstain` and as an ONNX file.

    python benchmarks/abstaining.py DATA_ROOT OUT

It has 10 labels a class and the other training photos unlabelled. The out-of-distribution (OOD) images come from the
other photo sets. The ONNX file is run by the example in docs/guides/deploy.md.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import image_sets
import numpy as np
import onnxruntime

import ssl_toolbox

TEST_FLOWERS, OOD_PER_SET, LABELS_PER_CLASS = 734, 300, 10
DOCS = Path(__file__).parents[1] / "docs/guides/deploy.md"


def onnx_answers(file: Path, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The predicted classes and the unknown scores."""
    program: dict[str, Any] = {}
    exec(re.findall(r"```python\n(import io.*?)```", DOCS.read_text("utf-8"), re.DOTALL)[0], program)
    session = onnxruntime.InferenceSession(file)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    pixels = np.stack([program["prepare"](path, metadata["preprocessing"]) for path in paths])
    batches = [session.run(["logits", "unknown_score"], {"input": part}) for part in np.array_split(pixels, 30)]
    logits, scores = map(np.concatenate, zip(*batches, strict=True))
    return np.array(metadata["classes"])[logits.argmax(1)], scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    paths, classes = image_sets.shuffled(options.root, "flowers")
    train, truth = paths[:-TEST_FLOWERS], classes[:-TEST_FLOWERS]
    labels = [name if (truth[:row] == name).sum() < LABELS_PER_CLASS else None for row, name in enumerate(truth)]
    run = ssl_toolbox.fit((list(train), labels), options.out, image_size=image_sets.IMAGE_SIZE).out
    file = ssl_toolbox.export(run)
    sets = {name: image_sets.shuffled(options.root, name)[0][-OOD_PER_SET:] for name in image_sets.FOLDERS}
    sets["flowers"] = paths[-TEST_FLOWERS:]
    print("| Images | Count | Rejected by `predict` | By the ONNX file | Same answer |\n|---|---|---|---|---|")
    for name, files in sets.items():
        answers = np.array([row["label"] for row in ssl_toolbox.predict(run, list(files), abstain=True).rows])
        predictions, scores = onnx_answers(file, files)
        shares = [answers == "", scores > 0.5, answers == np.where(scores > 0.5, "", predictions)]
        print(f"| {name} | {len(files)} | {' | '.join(f'{each.mean():.1%}' for each in shares)} |", flush=True)


if __name__ == "__main__":
    main()
