import json
import math

import numpy as np
import pytest
import torch
from support.formats import write_class_folders
from support.goldens import assert_matches, identity_case
from support.harness import Passthrough, batch_of

import ssl_toolbox
from ssl_toolbox import EVALUATORS, ConfigError, DataError, Samples
from ssl_toolbox.evaluation.verification import matching
from ssl_toolbox.evaluation.verification.evaluator import Verification
from ssl_toolbox.evaluation.verification.pairs import PairList, generate_pairs, image_positions


def figures(evaluator, embeddings, samples):
    batch = batch_of(embeddings)
    return evaluator.compute(evaluator.collect(evaluator.predict(Passthrough(), batch), batch), samples)


def files(folder, labels, names=None):
    """Samples whose files exist but are empty."""
    folder.mkdir(exist_ok=True)
    paths = [folder / name for name in names or [f"{n}.png" for n in range(len(labels))]]
    for path in paths:
        path.touch()
    return Samples(paths, labels, names=[str(path) for path in paths])


def written(file, text):
    file.write_text(text)
    return file


def test_ten_folds_match_the_reference(tmp_path):
    case = identity_case("verification_10fold")
    embeddings, same = torch.tensor(case["inputs"]["embeddings"]), np.array(case["inputs"]["issame"], dtype=bool)
    lines = "".join(f"{2 * n}.png {2 * n + 1}.png {int(flag)}\n" for n, flag in enumerate(same))
    samples = files(tmp_path, [0] * len(embeddings))
    evaluator = Verification(written(tmp_path / "pairs.txt", lines), rank1=False)
    found, expected = figures(evaluator, embeddings, samples), case["expected"]
    assert_matches(found["accuracy"], 100 * expected["accuracy"])
    assert_matches(found["accuracy_std"], 100 * expected["std"])
    assert_matches(found["threshold"], expected["threshold"])

    unit = torch.nn.functional.normalize(embeddings)
    accuracies, thresholds = matching.fold_accuracies((unit[::2] - unit[1::2]).square().sum(1).numpy(), same, 10)
    assert_matches(accuracies, expected["fold_accuracy"])
    assert_matches(thresholds, expected["fold_threshold"])


def test_tar_at_far_matches_the_reference():
    case = identity_case("tar_at_far")
    scores, labels, fars = (np.array(case["inputs"][key]) for key in ("scores", "labels", "far"))
    assert_matches(matching.true_accept_rates(-scores, labels == 1, fars), case["expected"]["tar"])


def test_rank1_leaves_out_the_query_and_lone_images(monkeypatch):
    monkeypatch.setattr(matching, "_VALUES_AT_ONCE", 1)
    # On a circle: 100 close pairs, and a lone image that comes between the two of each of the first 10.
    angles = torch.cat([torch.arange(100) * 0.06, torch.arange(100) * 0.06 + 0.02, torch.arange(10) * 0.06 + 0.01])
    labels = torch.cat([torch.arange(100), torch.arange(110)])
    assert matching.rank1_accuracy(torch.stack([angles.cos(), angles.sin()], 1), labels) == 0.9


@pytest.mark.parametrize(("most", "count"), [(45, 40), (10_000, 100)])  # these labels make 0 + 1 + 10 + 45 same pairs
def test_generated_pairs_are_distinct_true_and_balanced_in_every_fold(most, count):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 2, 3, 7], [1, 2, 5, 10]))
    first, second, same = generate_pairs(labels, most, 10)
    assert (
        len({frozenset(pair) for pair in zip(first, second, strict=True) if pair[0] != pair[1]}) == len(same) == count
    )
    assert ((labels[first] == labels[second]) == same).all()
    assert (same.reshape(10, -1).mean(1) == 0.5).all()
    np.random.seed(1)
    assert generate_pairs(labels, most, 10).second.tolist() == second.tolist()


def test_flip_sums_raw_embeddings():
    evaluator, batch = Verification(flip=True), batch_of(torch.tensor([[[[3.0, 2.0, 0.0]]]]))
    rows = evaluator.collect(evaluator.predict(Passthrough(), batch), batch)
    assert_matches(rows["embeddings"], [[value / math.sqrt(34) for value in (3, 4, 3)]])


def test_a_diverged_model_is_not_scored_as_chance():
    embeddings = torch.full((20, 3), math.nan)
    found = figures(Verification(), embeddings, Samples(embeddings, torch.arange(20) % 2))
    assert math.isnan(found["accuracy"])


@pytest.mark.parametrize(
    "text",
    [
        '# made by a script\n"a b.png" c.png 1\n\nc.png  d.png\t0\n',
        "path1,path2,same\r\na b.png,c.png,True\r\nc.png, d.png, false\r\n",
        "a b.png\tc.png\t1\n./c.png\tD.PNG\t0",
    ],
)
def test_pair_lists_in_their_usual_forms(tmp_path, text):
    samples = files(tmp_path / "images", [0, 0, 1], ["a b.png", "c.png", "d.png"])
    pairs = PairList(written(tmp_path / "pairs.txt", text), tmp_path / "images").pairs(image_positions(samples))
    assert [column.tolist() for column in pairs] == [[0, 1], [1, 2], [True, False]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.png 1.png 1\n0.png 2.png\n", "pairs.txt, line 2: '0.png 2.png' is not two paths"),
        ("0.png 1.png 2\n", "pairs.txt, line 1: .* 1 \\(same\\) or 0"),
        ("\n0.png 9.png 1\n", "pairs.txt, line 2: '9.png' is not in"),
        ("0.png 1.png 1\n0.png other.png 0\n", "pairs.txt, line 2: other.png is not in the evaluated set"),
        ("0.png 1.png 1\n" * 10, "pairs.txt has 10 same and 0 different"),
        ("0.png 1.png 1\n0.png 2.png 0\n", "at least 10 pairs"),
        ("path1 path2 same\n", "pairs.txt lists no pairs"),
    ],
)
def test_a_bad_pair_list_is_refused_at_start_up(tmp_path, text, message):
    (tmp_path / "other.png").touch()
    samples = files(tmp_path, [0, 0, 1])
    with pytest.raises(DataError, match=message):
        Verification(written(tmp_path / "pairs.txt", text)).check(samples)


def test_each_held_out_set_takes_its_own_list(tmp_path, warnings_logged):
    sets = {name: files(tmp_path / name, [0, 0, 1]) for name in ("val", "test", "spare")}
    lines = "{0}/0.png {0}/1.png {1}\n{0}/0.png {0}/2.png {2}\n"
    flags = {"val": (1, 0), "test": (0, 1), "spare": (1, 0)}
    lists = [written(tmp_path / f"{name}.txt", lines.format(name, *flags[name]) * 2) for name in sets]
    evaluator, embeddings = Verification(lists, folds=2), torch.eye(2)[[0, 0, 1]]
    evaluator.check(sets["val"])
    evaluator.check(sets["test"])
    assert [figures(evaluator, embeddings, sets[name])["accuracy"] for name in ("val", "test")] == [100, 50]
    assert warnings_logged().count("belongs to no validation or test set") == 1
    assert "spare.txt belongs" in warnings_logged()


def test_a_rate_that_the_pairs_cannot_measure_gets_no_figure():
    samples = Samples(torch.zeros(40, 2), torch.arange(40) // 10)  # 180 pairs of each kind
    assert {name for name in figures(Verification(), torch.eye(4)[samples.labels], samples) if "tar" in name} == {
        "tar_at_0.01"
    }
    with pytest.raises(ConfigError, match=r"180 pairs of different identities are too few to measure tar_at_0\.001"):
        Verification(main_metric="tar_at_0.001").check(samples)


@pytest.mark.parametrize(("labels", "message"), [([0, 0, 1, 1], "make 2 and 4"), ([0] * 9, "needs two identities")])
def test_too_few_images_are_refused_at_start_up(labels, message):
    with pytest.raises(DataError, match=message):
        Verification().check(Samples(torch.zeros(len(labels), 2), labels))


@pytest.mark.parametrize(
    "keys",
    [
        dict(root="images"),
        dict(num_pairs=9),
        dict(num_pairs=99, pairs="a.txt"),
        dict(main_metric="top1"),
        dict(fars=[2]),
    ],
)
def test_keys_that_cannot_apply_are_refused(keys):
    with pytest.raises(ConfigError, match=f"^{next(iter(keys))}: "):
        EVALUATORS.build(dict(type="Verification", **keys))


def test_a_run_on_unseen_identities_is_verified(tmp_path):
    write_class_folders(tmp_path / "data" / "train", ["a/1", "a/2", "b/1", "b/2"], per_class=6, side=8)
    write_class_folders(tmp_path / "data" / "test", ["c/1", "c/2", "d/1"], per_class=9, side=8, seed=1)
    data = dict(type="ImageFolder", root=str(tmp_path / "data"), nested=True, unseen_test_classes=True)
    trainer = dict(type="DOPMining", images_per_identity=4, terms=[dict(type="triplet", scale=8)])
    cfg = dict(
        data=dict(data, image_size=8, batch_size=12),
        model=dict(type="small_cnn", widths=[8], embedding_dim=4, head=dict(type="CosFace", s=8, m=0.1)),
        train=dict(total_steps=40, eval_step=40, trainer=trainer),
        log=dict(tensorboard=False),
    )
    result = ssl_toolbox.train(cfg, tmp_path / "run", seed=1)
    metrics = json.loads((result.out / "metrics.json").read_text())
    assert min(metrics["accuracy"], metrics["rank1"], metrics["tar_at_0.01"]) > 80  # brightness gives them away
    assert (result.out / "roc.png").read_bytes().startswith(b"\x89PNG")
    assert "explored 1" in (result.out / "train.log").read_text()
    assert ssl_toolbox.evaluate(result.checkpoint)["threshold"] == metrics["threshold"]
