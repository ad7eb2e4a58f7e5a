"""`fit` folders without a plan, or with plan 1. Their answers are in CSV files, which a project takes into its log."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ssl_toolbox.core.checkpoint import LATEST, METRICS, read_checkpoint
from ssl_toolbox.core.config.relocation import relocated


def old_settings(folder: Path, plan: Mapping[str, Any]) -> dict[str, Any]:
    """Today's settings for a plan of version 1 or, if that is empty, for the config in the folder's checkpoint."""
    if not plan and not (folder / LATEST).exists():
        return {}
    if not plan:
        config = relocated(read_checkpoint(folder)["config"], folder)
        keys = [key for key in ("val", "nested", "label_column", "exact_labels", "encoding") if config["data"].get(key)]
        overrides = "|".join(f"data {key} {config['data'][key]!r}" for key in keys)
        plan = config["model"] | {"section": config["data"], "seed": config["seed"], "overrides": overrides}
    section = dict(plan["section"])
    data, unlabeled = section.get("train") or section.pop("root"), section.get("unlabeled") or []
    settings = {key: plan[key] for key in ("backbone", "image_size", "finetune", "seed", "overrides") if key in plan}
    settings |= {key: section[key] for key in ("test", "root", "multi_label", "unsorted") if key in section}
    settings |= {"unlabeled": unlabeled} if isinstance(unlabeled, str) else {"added_unlabeled": unlabeled}
    settings |= {"added": section.get("more", []), "removed": section.get("exclude", [])}
    with suppress(OSError, ValueError, KeyError):  # its classes stay classes, whatever their names may suggest today
        names = json.loads((folder / METRICS).read_bytes())["class_counts"] | plan.get("renamed", {})
        settings["classes"] = [name for name in names if not re.fullmatch(r"(?i)_?unlabell?ed|no_label", name)]
    pixel_range = None if section.get("pixel_range") == "auto" else section.get("pixel_range")
    return settings | {"origin": plan.get("origin", data), "data": data, "pixel_range": pixel_range}


def old_classes(folder: Path) -> tuple[list[str], dict[str, str]]:
    """From a plan of version 1: the classes that were named on purpose, and the new name of each former one."""
    file = folder / "fit_plan.json"
    plan = json.loads(file.read_bytes()) if file.exists() else {}
    renamed = plan.get("renamed", {})
    return [renamed.get(name, name) for name in plan.get("classes", [])], renamed


def is_untouched(file: Path) -> bool:
    """Such a round has no digests of its files, but it wrote its metrics after its tables."""
    metrics = file.with_name(METRICS)
    return file.name.endswith("labels.csv") and metrics.exists() and file.stat().st_mtime <= metrics.stat().st_mtime


def old_predictions(folder: Path, paths: Sequence[str]) -> tuple[list[str], int] | None:
    """What a round without a table predicted for each image, known by the end of its path, and its number of labels."""
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(folder / "guesses.npz") as stored:
        names = [*stored["classes"].tolist(), ""]
        known = {key.tobytes(): names[code] for key, code in zip(stored["keys"], stored["guesses"], strict=True)}
        ends = (os.fsencode("/".join(path.split(os.sep)[-2:])) for path in paths)
        return [known.get(hashlib.blake2b(end, digest_size=8).digest(), "") for end in ends], int(stored["labels"])
    return None
