"""The audit, the promised recall and the heat maps, on real images with planted faults.

    python benchmarks/signing_off.py DATA_ROOT OUT PART... [--seed N]

A part is faults, cifar, recall or stains. `faults` and `cifar` run cleanlab beside the audit, and need
`pip install 'cleanlab[datalab,image]'`. `cifar` needs --errors, the CSV of Northcutt et al. (2021) with the columns
`test_index` and `is_error`. The audit's thresholds were chosen with seeds above 100.
"""

import argparse
import csv
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import image_sets
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import ssl_toolbox
from ssl_toolbox.deploy.heat_maps import evidence
from ssl_toolbox.project.project import Project

EACH, SIZE = 10, image_sets.IMAGE_SIZE
FLAWS = {
    "blank": lambda image, rng: Image.fromarray(rng.normal(rng.uniform(5, 250), 1, image.size[::-1]).astype(np.uint8)),
    "dark": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(0.1, 0.3)),
    "blurred": lambda image, rng: image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 6))),
    "odd_size": lambda image, rng: image.resize([(40, 30), (900, 700), (480, 100)][rng.integers(3)]),
}


def planted(root: Path, home: Path, seed: int) -> dict[str, list[set[Path]]]:
    """700 flowers in train/ and test/, and `EACH` faults of each kind. Either file of a pair stands for it."""
    rng, (paths, classes) = np.random.default_rng(seed), image_sets.shuffled(root, "flowers")
    paths, classes = (each[:1000] if seed > 100 else each[-1000:] for each in (paths, classes))
    names, rows, faults = sorted(set(classes)), iter(rng.permutation(1000)), defaultdict(list)

    def place(name: str, split: str | None = None) -> Path:
        (folder := home / (split or ("test" if rng.random() < 0.3 else "train")) / name).mkdir(
            parents=True, exist_ok=True
        )
        return folder / f"{rng.integers(10**9)}.jpg"

    clean = [shutil.copy(paths[row], place(classes[row])) for row, _ in zip(rows, range(700), strict=False)]
    trained = iter(path for path in clean if path.parts[-3] == "train")
    strays = [image_sets.shuffled(root, name)[0][:200] for name in ("steel", "labelme")]
    for number in range(EACH):
        for kind, flaw in FLAWS.items():
            flaw(Image.open(paths[row := next(rows)]), rng).save(file := place(classes[row]), quality=85)
            faults[kind].append({file})
        for split in ("train", "test"):
            row = next(rows)
            other = rng.choice([name for name in names if name != classes[row]])
            faults[f"wrong_label in {split}"].append({shutil.copy(paths[row], place(other, split))})
        for kind, split in (("duplicate", "train"), ("leak", "test")):
            image = Image.open(original := next(trained))
            image.resize([int(side * 0.9) for side in image.size]).save(
                file := place(original.parent.name, split), quality=70
            )
            faults[kind].append({file, original})
        Image.open(rng.choice(strays[number % 2])).convert("RGB").resize((213, 160)).save(
            file := place(rng.choice(names))
        )
        faults["outlier"].append({file})
        (file := place(rng.choice(names))).write_bytes(rng.bytes(500))
        faults["unreadable"].append({file})
    return faults


def by_datalab(data: Path, home: Path, pixels: bool) -> tuple[list[Path], Any]:
    """On the last layer of the same features, with a cross-validated logistic regression."""
    from cleanlab import Datalab
    from datasets import Dataset
    from datasets import Image as ImageColumn
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    collection = Project(home / "unsaved", False, data=data, image_size=None if pixels else SIZE).collection
    features = collection.features[:, -collection.widths[-1] :].float().numpy()
    rows = [row for row in range(len(features)) if row not in collection.unreadable]
    paths, features = [Path(collection.paths[row]) for row in rows], normalize(features[rows])
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    chances = cross_val_predict(LogisticRegressionCV(Cs=[1, 10, 100], cv=3), features, labels, method="predict_proba")
    table = Dataset.from_dict({"image": list(map(str, paths)), "label": labels}).cast_column("image", ImageColumn())
    lab = Datalab(table, label_name="label", image_key="image" if pixels else None, verbosity=0)
    lab.find_issues(features=features, pred_probs=chances, issue_types=None if pixels else {"label": {}})
    return paths, lab.get_issues()


def faults(root: Path, home: Path, seed: int) -> None:
    wanted = planted(root, home / "data", seed)
    ssl_toolbox.audit(home / "data", home / "audit")
    ours, theirs = defaultdict(set), defaultdict(set)
    with (home / "audit/issues.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            ours[row["issue"]].add(Path(row["path"]))
    paths, found = by_datalab(home / "data", home, pixels=True)
    kinds = {
        "label": "wrong_label",
        "near_duplicate": "duplicate leak",
        "blurry": "blurred",
        "low_information": "blank",
    }
    for name in ("outlier", "dark", "odd_size", "odd_aspect_ratio", "light", *kinds):
        for kind in (kinds | {"odd_aspect_ratio": "odd_size", "light": "blank"}).get(name, name).split():
            theirs[kind] |= {path for path, mark in zip(paths, found[f"is_{name}_issue"], strict=True) if mark}
    clean = set(paths).difference(*(files for own in wanted.values() for files in own))
    print("| Fault | audit | Datalab |\n|---|---|---|")
    for kind, own in wanted.items():
        print(
            f"| {kind} |",
            *(f"{sum(bool(files & side[kind.split()[0]]) for files in own)} of {EACH} |" for side in (ours, theirs)),
        )
    print(
        f"| Of {len(clean)} clean images |",
        *(f"{len(clean & set().union(*side.values())) / len(clean):.1%} |" for side in (ours, theirs)),
    )
    print("Clean images that the audit names:", {kind: len(clean & files) for kind, files in ours.items()})


def cifar(root: Path, home: Path, errors: Path) -> None:
    with errors.open(newline="") as file:
        confirmed = {int(row["test_index"]) for row in csv.DictReader(file) if row["is_error"].lower() in ("1", "true")}
    project = Project(home / "unsaved", False, data=root / "cifar10_files/test", image_size=SIZE)
    table = project.solve().table
    paths, found = by_datalab(root / "cifar10_files/test", home, pixels=False)
    rankings = {
        "audit": np.array(project.collection.paths)[(-table.wrong).argsort()],
        "Datalab": np.array(paths)[found["label_score"].argsort()],
    }
    print(f"The audit flags {table.flagged.sum()} labels, and Datalab {found['is_label_issue'].sum()}.")
    for name, ranked in rankings.items():
        print(
            f"{name}: {len({int(Path(path).stem) for path in ranked[:275]} & confirmed)} of {len(confirmed)} are first"
        )


def recall(root: Path, home: Path, seed: int) -> None:
    """Each class in turn is "good". A draw labels 270 of it and 30 of the others. The rest are the fresh images."""
    steel, rows = image_sets.whole(root, "steel"), []
    for draw in range(50):
        rng, is_good = np.random.default_rng([seed, draw]), steel.truth == draw % 6
        good, bad = (rng.permutation(np.flatnonzero(marks)) for marks in (is_good, ~is_good))
        train, names = np.concatenate([good[:270], bad[:30]]), np.where(is_good, "good", "defect")
        pairs = [(str(steel.paths[row]), names[row]) for row in train]
        result = ssl_toolbox.fit(
            tuple(map(list, zip(*pairs, strict=True))), home / f"{draw}", negative="good", recall=0.98, image_size=SIZE
        )
        model, point = result._model(), result.findings.operating_point
        alarms = np.array(model.names_of(model.run(torch.from_numpy(steel.features).float()).logits)) != "good"
        rows.append(
            (point.promised, 100 * alarms[bad[30:]].mean(), point.false_alarms.value, 100 * alarms[good[270:]].mean())
        )
        if draw:
            shutil.rmtree(home / f"{draw}")
    promised, reached, reported, false = np.array(rows).T
    print(f"The promise, {promised.mean():.1f}% on average, held in {(reached >= promised).sum()} of 50 draws.")
    print(f"The recall was {reached.mean():.1f}%, and at least {reached.min():.1f}%.")
    print(f"False alarms: {reported.mean():.1f}% reported, and {false.mean():.1f}% on fresh images.")

    import onnxruntime

    paths, session = steel.paths[:200], onnxruntime.InferenceSession(ssl_toolbox.export(home / "0"))
    pixels = np.stack(
        [Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC) for path in paths]
    )
    exported = np.array(["defect", "good"])[session.run(["logits"], {"input": pixels})[0].argmax(1)]
    same = exported == [row["label"] for row in ssl_toolbox.predict(home / "0", list(paths)).rows]
    print(f"The ONNX file agrees with predict on {same.sum()} of {len(same)} images.")


def stains(root: Path, home: Path, seed: int) -> None:
    """A dark, soft-edged blot, a fifth of the side across, on half of 160 steel plates; and on 50 more for the test."""
    rng, (paths, _) = np.random.default_rng(seed), image_sets.shuffled(root, "steel")
    images, masks = [], []
    for number, path in enumerate(rng.choice(paths, 210, replace=False)):
        image, (x, y) = Image.open(path).convert("RGB"), rng.integers(20, 140, 2)
        mask, (width, height) = Image.new("L", image.size), rng.integers(13, 20, 2)
        if number % 2 or number >= 160:
            ImageDraw.Draw(mask).ellipse((x - width, y - height, x + width, y + height), 180)
        images.append(
            Image.composite(Image.new("RGB", image.size, (70, 45, 20)), image, mask.filter(ImageFilter.GaussianBlur(2)))
        )
        masks.append(np.array(mask.resize((SIZE, SIZE), Image.Resampling.NEAREST)) > 0)
    for number, backbone in enumerate(["facebook/dinov2-small", "resnet18.a1_in1k"]):
        out = ssl_toolbox.fit(
            (images[:160], ["clean", "stained"] * 80), home / f"{number}", backbone=backbone, image_size=SIZE
        ).out
        model = ssl_toolbox.load(out)
        peaks = [int(evidence(model, model.preprocessing([image], model.device)).argmax()) for image in images[160:]]
        hits = sum(mask.flat[peak] for mask, peak in zip(masks[160:], peaks, strict=True))
        print(f"{backbone}: the peak is on the stain in {hits} of 50.")
        ssl_toolbox.predict(out, images[160:166], heat_maps=home / f"maps{number}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="+", choices=["faults", "cifar", "recall", "stains"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--errors", type=Path)
    options = parser.parse_args()
    for part in options.parts:
        shutil.rmtree(home := options.out.absolute() / f"{part}-{options.seed}", ignore_errors=True)
        globals()[part](options.root.absolute(), home, options.errors if part == "cifar" else options.seed)


if __name__ == "__main__":
    main()
