"""Writers of small data sets in the real file formats. Each returns what a reader should find."""

import gzip
import io
import pickle
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_toolbox.data.recordio.writer import identity_records, write_records

CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def pictures(classes, per_class, side, channels=3, seed=0):
    """Noisy images (N, H, W, C) whose brightness gives away their class, and labels 0, 1, 2, …, 0, 1, 2, …"""
    labels = np.tile(np.arange(classes), per_class)
    noise = np.random.default_rng(seed).integers(0, 40, (len(labels), side, side, channels))
    return (noise + (labels * 215 // max(classes - 1, 1))[:, None, None, None]).astype(np.uint8), labels


def write_cifar10(root, per_class=5, test_per_class=2):
    """Returns {"train": (images, labels), "test": (images, labels)}, as do the other benchmark writers."""
    splits = {"train": pictures(10, per_class, 32), "test": pictures(10, test_per_class, 32, seed=1)}
    folder = _folder(root, "cifar-10-batches-py")
    for number, batch in enumerate(zip(*(np.split(part, 5) for part in splits["train"]), strict=True), start=1):
        _write_cifar_batch(folder / f"data_batch_{number}", *batch, "labels")
    _write_cifar_batch(folder / "test_batch", *splits["test"], "labels")
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": CIFAR10_CLASSES}, protocol=2))
    return splits


def write_cifar100(root, per_class=1, test_per_class=1):
    splits = {"train": pictures(100, per_class, 32), "test": pictures(100, test_per_class, 32, seed=1)}
    folder = _folder(root, "cifar-100-python")
    for name, (images, labels) in splits.items():
        _write_cifar_batch(folder / name, images, labels, "fine_labels", coarse_labels=(labels // 5).tolist())
    names = {"fine_label_names": [f"fine{n}" for n in range(100)], "coarse_label_names": list("abcdefghijklmnopqrst")}
    (folder / "meta").write_bytes(pickle.dumps(names, protocol=2))
    return splits


def write_stl10(root, per_class=2, test_per_class=1, unlabeled=12):
    """Also returns "unlabeled" images and "folds", each a list of ten positions with one image of each class."""
    splits = {"train": pictures(10, per_class, 96), "test": pictures(10, test_per_class, 96, seed=1)}
    pool = pictures(unlabeled, 1, 96, seed=2)[0]
    folder = _folder(root, "stl10_binary")
    for name, images in {"train": splits["train"][0], "test": splits["test"][0], "unlabeled": pool}.items():
        (folder / f"{name}_X.bin").write_bytes(images.transpose(0, 3, 2, 1).tobytes())  # column by column
    for name, (_, labels) in splits.items():
        (folder / f"{name}_y.bin").write_bytes(bytes((labels + 1).tolist()))
    folds = [[10 * (fold % per_class) + (fold + n) % 10 for n in range(10)] for fold in range(10)]
    (folder / "fold_indices.txt").write_text("".join(" ".join(map(str, fold)) + " \n" for fold in folds))
    return {**splits, "unlabeled": pool, "folds": folds}


def write_mnist(root, per_class=2, test_per_class=1, folder="MNIST/raw", compressed=True):
    splits = {"train": pictures(10, per_class, 28, 1), "test": pictures(10, test_per_class, 28, 1, seed=1)}
    for prefix, (images, labels) in zip(("train", "t10k"), splits.values(), strict=True):
        files = {
            "images-idx3-ubyte": struct.pack(">4I", 2051, len(images), 28, 28) + images.tobytes(),
            "labels-idx1-ubyte": struct.pack(">2I", 2049, len(labels)) + bytes(labels.tolist()),
        }
        for name, content in files.items():
            file = _folder(root, folder) / f"{prefix}-{name}{'.gz' * compressed}"
            file.write_bytes(gzip.compress(content) if compressed else content)
    return splits


def write_class_folders(root, classes=("cat", "dog"), per_class=3, side=16, seed=0):
    """Writes ROOT/CLASS/N.png and returns [(path, class name)], class by class. A class name may hold slashes."""
    images, labels = pictures(len(classes), per_class, side, seed=seed)
    written = []
    for label, name in enumerate(classes):
        for number, image in enumerate(images[labels == label]):
            written.append((_folder(root, name) / f"{number}.png", name))
            Image.fromarray(image).save(written[-1][0])
    return written


def write_recordio(root, classes=40, per_class=4, side=112):
    """Writes ROOT/train.rec with its index and `property`, as InsightFace does. Returns {"train": (images, labels)}."""
    images, labels = pictures(classes, per_class, side)
    images, labels = images[labels.argsort(kind="stable")], np.sort(labels)
    folder = _folder(root, "")
    write_records(folder / "train.rec", identity_records(zip(labels.tolist(), map(png, images), strict=True)))
    (folder / "property").write_text(f"{classes},{side},{side}")
    return {"train": (images, labels)}


def write_verification_bin(file, pairs=20, side=112):
    """Writes InsightFace's pickle of pairs, which are in turn of equal and of opposite brightness."""
    images, _ = pictures(2, 2 * pairs, side, seed=1)
    same = [n % 2 == 0 for n in range(pairs)]
    chosen = [images[4 * n + step] for n in range(pairs) for step in (0, 2 if same[n] else 1)]
    _folder(Path(file).parent, "")
    Path(file).write_bytes(pickle.dumps(([png(image) for image in chosen], same), protocol=4))
    return str(file)


def png(image):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "PNG", compress_level=0)
    return stream.getvalue()


def write_list(file, rows):
    """Writes a `path label` line for each (path, label), with just the path where the label is None."""
    lines = [f"{path}" if label is None else f"{path} {label}" for path, label in rows]
    Path(file).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(file)


def _write_cifar_batch(file, images, labels, label_key, **more):
    rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)  # the red plane, then green, then blue
    file.write_bytes(pickle.dumps({"data": rows, label_key: labels.tolist(), **more}, protocol=2))


def _folder(root, name):
    Path(root, name).mkdir(parents=True, exist_ok=True)
    return Path(root, name)


def write_medmnist(file, shape=(28, 28)):
    arrays = {}
    for name, count in {"train": 9, "val": 3, "test": 6}.items():
        arrays[f"{name}_images"] = np.random.default_rng(count).integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"{name}_labels"] = (np.arange(count, dtype=np.uint8) % 3)[:, None]
    np.savez_compressed(file, **arrays)
    return arrays


def write_clothing1m(root):
    """Six noisy training images, of which the first also has a clean label; two to validate, and three to test."""
    keys = [f"images/{number % 2}/0{number % 3}/{number},7.jpg" for number in range(12)]
    for key, image in zip(keys, pictures(12, 1, 20)[0], strict=True):
        Image.fromarray(image).save(_folder(root, Path(key).parent) / Path(key).name)
    lists = {
        "category_names_eng": ["T-Shirt", "Shirt", "Down Coat"],
        "noisy_label_kv": [f"{key} {n % 3}" for n, key in reversed(list(enumerate(keys[:8])))],
        "clean_label_kv": [f"{key} {(n + 1) % 3}" for n, key in enumerate(keys) if n == 0 or n >= 6],
        "noisy_train_key_list": keys[:6],
        "clean_val_key_list": keys[6:8],
        "clean_test_key_list": keys[8:11],
        "clean_train_key_list": keys[11:],
    }
    for name, lines in lists.items():
        (root / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


def write_webvision(root):
    """Three classes, with two training images and one validation image each."""
    train = [(f"google/q000{n // 2 + 1}/a{n}.jpg", n // 2) for n in range(6)]
    val = [(f"val00000{n + 1}.jpg", 2 - n) for n in range(3)]
    files = [root / name for name, _ in train] + [root / "val_images_256" / name for name, _ in val]
    for file, image in zip(files, pictures(9, 1, 20)[0], strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    info = _folder(root, "info")
    for name, entries in (("train_filelist_google", train), ("val_filelist", val)):
        (info / f"{name}.txt").write_text("".join(f"{path} {label}\n" for path, label in entries))
    (info / "synsets.txt").write_text("n01440764 tench, Tinca tinca\nn01443537 goldfish\nn01484850 great white shark\n")
