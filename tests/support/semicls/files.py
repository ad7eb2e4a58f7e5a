"""Data for the configs in this folder, written under ./data."""

from pathlib import Path

from support import formats

HERE = Path(__file__).parent
QUIET = "log tensorboard False|log progress False"


def write_lists():
    """Two classes of 15 training images, of which the labelled list names every fifth."""
    train = formats.write_class_folders("data/train", ("0", "1"), per_class=15, side=28)
    formats.write_list("data/train.txt", train)
    formats.write_list("data/labeled.txt", train[::5])
    formats.write_list("data/unlabeled.txt", [(path, None) for path, _ in train])
    formats.write_list("data/val.txt", formats.write_class_folders("data/val", ("0", "1"), side=28, seed=1))
    return train


def prepare(name):
    """Writes a config's data, and returns the config's path and the overrides that keep its run offline."""
    benchmark = getattr(formats, f"write_{name.partition('_')[0]}", None)
    benchmark("data") if benchmark else write_lists()
    return HERE / f"{name}.py", QUIET + "|data download False" * bool(benchmark)
