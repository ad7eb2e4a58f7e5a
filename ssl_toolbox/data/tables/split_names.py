"""What people and their tools call the splits of a data set."""

import re

_NAMES = {  # those of Hugging Face's `datasets`, and what FiftyOne, CVAT and Roboflow call images without a label
    "train": "train training trainval",
    "val": "val valid validation dev",
    "test": "test testing eval evaluation holdout heldout",
    "unlabeled": "unlabeled unlabelled nolabel nolabels notlabeled notlabelled unannotated unsorted tolabel",
}
_SPLIT_OF = {name: split for split, names in _NAMES.items() for name in names.split()}
_FILLERS = {"data", "dataset", "image", "images", "img", "imgs", "photo", "photos", "set", "split"}
EVALUATED = ("val", "test")


def split_named(name: str) -> str | None:
    """The split that a whole name means, as `Test images`, `train2017` and `_unlabeled` do."""
    return _SPLIT_OF.get("".join(word for word in _words(name) if word not in _FILLERS))


def split_in(name: str) -> str | None:
    """The same, or else the one split that its words mean, as in `seg_train`."""
    found = set(map(_SPLIT_OF.get, _words(name))) - {None}
    return split_named(name) or (found.pop() if len(found) == 1 else None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
