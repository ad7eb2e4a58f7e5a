"""From `fit` to a small int8 file, on Flowers with 10 labels a class. A finished stage in OUT is not run again.

python benchmarks/distill_quality.py DATA_ROOT OUT [--minutes N]
"""

import argparse
import json
import time
from pathlib import Path

import image_sets
import numpy as np
import onnxruntime
import torch

import ssl_toolbox
from ssl_toolbox.core.checkpoint import METRICS, read_checkpoint
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.deploy.graph_inputs import ImageInputs

TEACHER, STUDENT = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
LABELS_PER_CLASS, TIMINGS = 10, 100


def write_lists(root: Path, out: Path) -> tuple[list[str], np.ndarray]:
    """The last fifth is for testing. Returns its paths and classes."""
    paths, classes = image_sets.shuffled(root.absolute(), "flowers")
    split, labels = len(paths) * 4 // 5, np.full_like(classes, "")
    for name in np.unique(classes):
        labels[np.flatnonzero(classes == name)[:LABELS_PER_CLASS]] = name
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "train.csv", ["path", "label"], zip(map(str, paths[:split]), labels[:split].tolist(), strict=True))
    write_csv(out / "test.csv", ["path", "label"], zip(map(str, paths[split:]), classes[split:].tolist(), strict=True))
    return list(map(str, paths[split:])), classes[split:]


def metrics_of(run: Path) -> dict:
    return json.loads((run / METRICS).read_text()) if (run / METRICS).exists() else {}


def fitted(out: Path, name: str, backbone: str) -> float:
    if not metrics_of(out / name):
        size = image_sets.IMAGE_SIZE
        ssl_toolbox.fit(out / "train.csv", out / name, test=out / "test.csv", backbone=backbone, image_size=size)
    return metrics_of(out / name)["top1"]


def exported(run: Path, int8: bool) -> Path:
    file = run / ("model.int8.onnx" if int8 else "model.onnx")
    return file if file.exists() else ssl_toolbox.export(run, int8=int8)


def session_of(file: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(file, options)


def milliseconds(sessions: dict[str, onnxruntime.InferenceSession], image: np.ndarray) -> dict[str, float]:
    """The median for one image. The files take turns, so that a busy machine slows them alike."""
    durations: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(TIMINGS):
        for name, session in sessions.items():
            started = time.perf_counter()
            session.run(None, {"input": image})
            durations[name].append(time.perf_counter() - started)
    return {name: 1000 * float(np.median(own)) for name, own in durations.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=7.0)
    options = parser.parse_args()
    out, student = options.out, options.out / "student"
    paths, classes = write_lists(options.root, out)
    taught_by, frozen = fitted(out, "teacher", TEACHER), fitted(out, "frozen", STUDENT)
    if "distillation" not in metrics_of(student):
        ssl_toolbox.distill(out / "teacher", student, student=STUDENT, minutes=options.minutes)
    metrics = metrics_of(student)
    closed = (metrics["top1"] - frozen) / (taught_by - frozen)
    print(f"fit: {taught_by:.1f} on {TEACHER}, and {frozen:.1f} on {STUDENT}.")
    print(f"Distilled in {metrics['step']} steps and {metrics['seconds'] / 60:.1f} minutes: {metrics['top1']:.1f}.")
    print(f"That closes {closed:.0%} of the gap.\n", flush=True)

    files = {"teacher": exported(out / "teacher", False), "student": exported(student, False)}
    files["student, int8"] = exported(student, True)
    sessions, stored = {name: session_of(file) for name, file in files.items()}, read_checkpoint(student)
    # The files frame an image alike, and each normalises it for itself.
    images = ImageInputs(stored["preprocessing"], stored["model_context"]["input_shape"]).prepare(paths).split(16)
    times = milliseconds(sessions, images[0][:1].numpy())
    print("| File | Accuracy | Flowers kept | MB | Times smaller | ms | Times as fast |\n|---|---|---|---|---|---|---|")
    for name, session in sessions.items():
        names = [each.name for each in session.get_outputs()]
        answers = zip(*(session.run(names, {"input": batch.numpy()}) for batch in images), strict=True)
        outputs = dict(zip(names, map(np.concatenate, answers), strict=True))
        predictions = np.array(stored["classes"])[outputs["probabilities"].argmax(1)]
        kept = f"{100 * np.mean(outputs['unknown_score'] <= 0.5):.1f}" if "unknown_score" in outputs else ""
        size, whole = files[name].stat().st_size, files["teacher"].stat().st_size
        print(
            f"| {name} | {100 * np.mean(predictions == classes):.1f} | {kept} | {size / 1e6:.1f} | {whole / size:.1f} "
            f"| {times[name]:.1f} | {times['teacher'] / times[name]:.1f} |"
        )


if __name__ == "__main__":
    main()
