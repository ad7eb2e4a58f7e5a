"""Projects that earlier releases wrote open whole, wherever a kill ends their migration."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.fitting import fill, table
from support.paths import FIXTURES

import ssl_toolbox
from ssl_toolbox import export_data, fit
from ssl_toolbox.project.project import Project

# From corrections.csv, the page's review_answers.csv, to_label.csv and labels.csv. The class dark is now black.
ANSWERS = {"dark/0": "", "dark/1": "black", "light/0": "grey", "light/1": "", "unlabeled/3": "black", "dark/2": "light"}


def unpacked(name, base):
    shutil.copytree(FIXTURES / name, base)
    shutil.copytree(FIXTURES / "images/train", base / "photos")
    shutil.copytree(FIXTURES / "feature_cache_v1/backbone", base / "backbone")
    return base / "run"


@pytest.fixture
def plan_1(tmp_path):
    """With answers that its last round has not seen: from the page, and typed into two files."""
    run = unpacked("fit_folder_with_plan_1", tmp_path / "project")
    os.renames(run / "../photos/light/3.png", run / "../photos/unlabeled/3.png")
    os.utime(run / "metrics.json", (0, 0))
    fill(run / "to_label.csv", {"3.png": "dark"})
    labels = run / "labels.csv"
    labels.write_bytes(labels.read_bytes().replace(b"dark/2.png,dark", b"dark/2.png,light"))
    return run


def labels_of(run, sources=("corrected", "dropped")):
    rows = [row for row in table(fit(out=run).out / "labels.csv") if row["source"] in sources]
    return {row["path"].removeprefix("../photos/").removesuffix(".png"): row["label"] for row in rows}


def test_a_folder_with_plan_1_keeps_its_answers_settings_and_models(plan_1):
    expected = json.loads((plan_1 / "../expected.json").read_text())
    assert labels_of(plan_1) == ANSWERS
    result = fit(out=plan_1)
    assert result.metrics["class_counts"] == {"black": 3, "grey": 1, "light": 2}
    assert (result.metrics["seed"], result.findings.recipe["Trainer"]) == (3, "Propagation(solve=True, clean=False)")
    images = sorted((FIXTURES / "images/train/dark").iterdir())
    for now, then in (("earlier-1", "run/earlier-1"), ("earlier-2", "run")):
        np.testing.assert_allclose(ssl_toolbox.load(plan_1 / now).probabilities(images), expected[then], atol=1e-5)


def test_its_answers_are_bound_to_the_pictures_when_it_is_first_opened(plan_1, tmp_path):
    assert export_data(plan_1, tmp_path / "exported") == {"black": 3, "grey": 1, "light": 2}
    light = plan_1 / "../photos/light"
    for old, new in ((0, 9), (2, 0)):
        os.rename(light / f"{old}.png", light / f"{new}.png")
    assert labels_of(plan_1) == {name.replace("light/0", "light/9"): label for name, label in ANSWERS.items()}


def test_a_kill_at_any_moment_of_the_migration_loses_no_answer(plan_1, tmp_path, monkeypatch):
    moments = []

    def recorded(real):
        def change(path, target):
            if "run" in Path(target).parts and Path(target) != Path(path) and ".unfinished" not in Path(target).parts:
                moments.append(shutil.copytree(plan_1.parent, tmp_path / str(len(moments))) / "run")
            return real(path, target)

        return change

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, recorded(getattr(os, name)))
        fit(out=plan_1)
    assert len(moments) > 20
    for run in moments:
        with Project.open(run) as project:
            labels, paths = project.labels(), project.collection.paths
        found = {
            "/".join(Path(paths[row]).with_suffix("").parts[-2:]): labels.texts[code] if code >= 0 else ""
            for row, code in enumerate(labels.codes)
            if labels.confirmed[row]
        }
        assert found == ANSWERS, run


@pytest.mark.parametrize("kept", sorted(FIXTURES.glob("fit_plan_v[2-9]")), ids=lambda folder: folder.name)
def test_a_project_with_an_answer_log_opens_where_it_now_lies(kept, tmp_path):
    run, expected = unpacked(kept.name, tmp_path / "project"), json.loads((kept / "expected.json").read_text())
    assert export_data(run, tmp_path / "exported", include=["suspect"]) == {"black": 2, "grey": 1, "light": 4}
    found = labels_of(run, ("corrected", "dropped", "given", "suspect"))
    assert {name: found[name] for name in expected} == expected
