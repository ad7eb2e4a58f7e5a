"""Identification among distractors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support.harness import tiny

from ssl_toolbox import EVALUATORS, DataError, train
from ssl_toolbox.evaluation.verification import matching


def test_ranks_equal_a_plain_count_in_any_chunks(monkeypatch):
    monkeypatch.setattr(matching, "_VALUES_AT_ONCE", 1)
    unit = F.normalize(torch.randn(307, 3, generator=torch.Generator().manual_seed(0)))
    probes, distractors, people = unit[:7], unit[7:], [0, 1, 0, 2, 1, 0, 0]
    pairs = [(one, other) for one in range(7) for other in range(7) if one != other and people[one] == people[other]]
    expected = [1 + int((distractors @ probes[one] > probes[one] @ probes[other]).sum()) for one, other in pairs]
    assert sorted(matching.ranks_among_distractors(probes, torch.tensor(people), distractors)) == sorted(expected)


def test_a_model_that_embeds_everything_alike_comes_last():
    alike = F.normalize(torch.ones(12, 5))
    assert matching.ranks_among_distractors(alike[:2], torch.zeros(2), alike[2:]).tolist() == [11, 11]


@pytest.fixture
def megaface(tmp_path):
    """Ann's third image shows somebody else, and a distractor shows Bob."""
    shown = {"scrub/Ann Lee/Ann Lee_1": 1, "scrub/Ann Lee/Ann Lee_2": 1, "scrub/Ann Lee/Ann Lee_3": 9}
    shown |= {
        "scrub/Bob/Bob_1": 2,
        "scrub/Bob/Bob_2": 2,
        "mega/1/a@N0/x_0": 2,
        "mega/2/b@N0/x_0": 3,
        "mega/2/b@N0/y_0": 9,
    }
    for name, person in shown.items():
        (file := tmp_path / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(person).integers(256, size=(8, 8), dtype=np.uint8)).save(file)
    (tmp_path / "mega_lst").write_text("".join(f"{name[5:]}.png\n" for name in shown if name.startswith("mega")))
    (tmp_path / "scrub_noises.txt").write_text("# a comment\nAnn Lee_3.png\n")
    (tmp_path / "mega_noises.txt").write_text("1/a@N0/x_0.png\n")
    files = dict(probes="scrub", distractors="mega_lst", distractor_root="mega")
    return dict(type="Identification", ranks=[1, 4]) | {key: str(tmp_path / name) for key, name in files.items()}


def test_a_run_scores_it_with_and_without_the_noisy_images(megaface, tmp_path):
    lists = dict(noisy_probes=str(tmp_path / "scrub_noises.txt"), noisy_distractors=str(tmp_path / "mega_noises.txt"))
    cfg = tiny(evaluation=dict(test=dict(raw=megaface, clean=megaface | lists)), train=dict(total_steps=1))
    metrics = train(cfg | dict(model=dict(type="mlp", hidden=[64])), tmp_path / "run").metrics
    assert metrics["clean/rank1"] == metrics["raw/rank4"] == 100
    assert metrics["raw/rank1"] == 25  # of eight pairs, only the two between Ann's true images
    assert (tmp_path / "run/clean_cmc.png").stat().st_size


def test_a_set_that_cannot_be_scored_is_one_message(megaface, tmp_path):
    with pytest.raises(DataError, match="both a probe and a distractor"):
        EVALUATORS.build(megaface | dict(distractors=tmp_path, distractor_root=None))
    (tmp_path / "one").write_text("scrub/Bob/Bob_1.png\n")
    with pytest.raises(DataError, match="has two images"):
        EVALUATORS.build(megaface | dict(probes=tmp_path / "one"))
    with pytest.raises(DataError, match=r"mega_noises\.txt names none of the images"):
        EVALUATORS.build(megaface | dict(noisy_probes=tmp_path / "mega_noises.txt"))
