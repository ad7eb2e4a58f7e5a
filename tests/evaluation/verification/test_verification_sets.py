import hashlib
import json
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support.formats import png, write_recordio, write_verification_bin
from support.goldens import assert_matches
from support.harness import learner_of, tiny
from support.paths import GOLDEN

import ssl_toolbox
from ssl_toolbox import ConfigError, DataError, build_dataset
from ssl_toolbox.core.checkpoint import LATEST, read_checkpoint
from ssl_toolbox.core.config.settings import EvaluationSettings
from ssl_toolbox.data.faces import verification_bin
from ssl_toolbox.data.faces.pair_lists import read_pairs
from ssl_toolbox.data.faces.verification_bin import read_verification_bin
from ssl_toolbox.engine.evaluation import Evaluation
from ssl_toolbox.evaluation.sets import build_sets
from ssl_toolbox.evaluation.verification import matching
from ssl_toolbox.evaluation.verification.matching import fold_accuracies
from ssl_toolbox.evaluation.verification.named_set import PairSet
from ssl_toolbox.evaluation.verification.pairs import PairList
from ssl_toolbox.evaluation.verification.templates import Templates, pool_templates
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference

RECORDED = GOLDEN / "recordio"
EXPECTED = json.loads((RECORDED / "expected.json").read_text())["verification_bin"]
PIXEL = png(np.zeros((2, 2, 3), np.uint8))

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def written(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return file


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_the_reference_bin_files_are_read(name):
    images, pairs, same = read_verification_bin(RECORDED / name)
    assert [hashlib.sha256(images.contents[n]).hexdigest() for n in pairs.ravel()] == EXPECTED["image_sha256"]
    assert (same.tolist(), len(images), images[0].size) == (EXPECTED["issame"], 7, (8, 8))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_bin_file_may_hold_arrays(tmp_path, protocol):
    column = np.frombuffer(PIXEL, np.uint8)[:, None].copy()  # as OpenCV encodes
    (tmp_path / "a.bin").write_bytes(pickle.dumps([[column, PIXEL], np.array([True])], protocol))
    images, pairs, same = read_verification_bin(tmp_path / "a.bin")
    assert (images.contents, pairs.tolist(), same.tolist()) == ([PIXEL], [[0, 0]], [True])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"a": 1}), "a.bin: it does not hold two lists"),
        (pickle.dumps(([PIXEL] * 3, [True, False])), "a.bin: it has 3 images for 2 pairs"),
        (pickle.dumps(([PIXEL, "b.jpg"], [True])), "a.bin: image 1 is a str"),
        (pickle.dumps(([PIXEL] * 4, [True, 2])), "a.bin: the answer for pair 1 is neither"),
        (pickle.dumps(([PIXEL] * 4, [True, True])), "a.bin has 2 same and 0 different"),
        (pickle.dumps(([PIXEL] * 3 + [PIXEL[:50]], [True, False])), r"cannot read the image .*a\.bin#3"),
        (PIXEL, "a.bin: .* It should be a pickle"),
    ],
    ids=range(7),
)
def test_a_bad_bin_file_is_refused_at_start_up(tmp_path, content, message):
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(DataError, match=message):
        PairSet(tmp_path / "a.bin", folds=2)


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_bin_file_cut_anywhere_says_so(tmp_path, name):
    content = (RECORDED / name).read_bytes()
    for size in range(len(content)):
        (tmp_path / "a.bin").write_bytes(content[:size])
        with pytest.raises(DataError, match=rf"a\.bin: it is cut short at byte {size}\."):
            read_verification_bin(tmp_path / "a.bin")


def test_a_bin_file_runs_no_code_and_has_a_size_limit(tmp_path, monkeypatch):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.bin").write_bytes(pickle.dumps(([MakesFolder()], [])))
    with pytest.raises(DataError, match=r"asks to run \w+\.mkdir"):
        read_verification_bin(tmp_path / "a.bin")
    assert not (tmp_path / "made").exists()
    monkeypatch.setattr(verification_bin, "MOST_BYTES", 10)
    with pytest.raises(DataError, match="larger than the limit of 10 bytes"):
        read_verification_bin(tmp_path / "a.bin")


people, photos = st.from_regex(r"[A-Zé][a-z_'-]{0,5}", fullmatch=True), st.integers(1, 530)
layouts = st.tuples(st.sampled_from(["\t", ",", ";", " "]), st.sampled_from(["\n", "\r\n"]), st.booleans())


@seeded
@given(st.lists(st.tuples(people, photos, st.none() | people, photos), min_size=1, max_size=4), layouts)
def test_lfw_lists_are_read_back(tmp_path, rows, layout):
    separator, line_end, has_header = layout
    lines = [("name", "imagenum1", "imagenum2", "")] * has_header + rows
    text = line_end.join(separator.join(str(cell) for cell in line if cell is not None) for line in lines)
    assert [(pair.paths, pair.same) for pair in read_pairs(written(tmp_path / "pairs.csv", text))] == [
        ((f"{a}/{a}_{m:04}.jpg", f"{b or a}/{b or a}_{n:04}.jpg"), b in (None, a)) for a, m, b, n in rows
    ]


paths = st.from_regex(r"[a-z0-9][a-z0-9 /]{0,5}\.jpg", fullmatch=True)


@seeded
@given(st.lists(st.tuples(paths, paths, st.booleans()), min_size=1, max_size=4), layouts)
def test_path_lists_are_read_back(tmp_path, rows, layout):
    separator, line_end, has_header = layout
    lines = [["a", "b", "same"]] * has_header + [[f'"{a}"', f'"{b}"', str(int(same))] for a, b, same in rows]
    file = written(tmp_path / "pairs.txt", line_end.join(map(separator.join, lines)))
    assert [(*pair.paths, pair.same) for pair in read_pairs(file)] == rows


@seeded
@given(st.text('ab01 \t,;"\n.#', max_size=30))
def test_any_text_gives_pairs_or_a_message(tmp_path, text):
    try:
        assert {len(pair.paths) for pair in read_pairs(written(tmp_path / "pairs.txt", text))} == {2}
    except DataError as error:
        message = str(error)
        assert message.startswith(str(tmp_path / "pairs.txt"))


@pytest.fixture
def lfw(tmp_path):
    for name, suffix in (("Ann", "jpg"), ("Bo", "png")):
        (tmp_path / name).mkdir()
        for number in (1, 2, 3):
            Image.new("RGB", (4, 4)).save(tmp_path / name / f"{name}_000{number}.{suffix}")
    return tmp_path


def test_lfws_lists_are_read_whole_or_in_parts(lfw):
    same, different = "Ann\t1\t2\nBo\t1\t3\n", "Ann\t1\tBo\t2\nBo\t3\tAnn\t3\n"

    def kinds(files):
        listed = PairList(files)
        return listed.pairs({path: n for n, path in enumerate(listed.images())}).same.tolist()

    assert kinds(written(lfw / "pairs.txt", "2\t2\n" + (same + different) * 2)) == [1, 1, 0, 0] * 2
    assert kinds(written(lfw / "pairsDevTest.txt", "2\n" + same + different)) == [1, 1, 0, 0]
    match = written(lfw / "match.csv", "name,imagenum1,imagenum2\n" + same.replace("\t", ","))
    mismatch = written(lfw / "mismatch.csv", "name,imagenum1,name,imagenum2\n" + different.replace("\t", ","))
    assert kinds([mismatch, match]) == [0, 0, 1, 1]
    assert len(PairSet([match, mismatch], folds=2).samples) == 6


@pytest.mark.parametrize("form", ["names", "paths", "renamed", "own", "closed", "probes"])
def test_people_who_are_trained_on_are_scored_only_when_asked_for(lfw, form):
    trained = "Al" if form == "renamed" else "Ann"
    rows = [f"Ann/Ann_000{n}.jpg,{trained}" for n in (1, 2)] + ["Bo/Bo_0001.png,Cy"]
    data = dict(type="ImageList", train=str(written(lfw / "train.csv", "\n".join(rows))), image_size=4, batch_size=2)
    paths = "Ann/Ann_0001.jpg Ann/Ann_0003.jpg 1\nAnn/Ann_0003.jpg Bo/Bo_0002.png 0\n"
    spec = dict(
        pairs=str(written(lfw / "pairs.txt", 2 * ("Ann 1 3\nAnn 3 Bo 2\n" if form == "names" else paths))), folds=2
    )
    if form == "probes":
        spec = dict(type="Identification", probes=str(lfw / "Ann"), distractors=str(lfw / "Bo"))
    evaluation = dict(test=dict(people=spec))
    if form in ("own", "closed"):
        listed = "Ann/Ann_0003.jpg,Ann\nBo/Bo_0002.png,Cy\nBo/Bo_0003.png,Cy\n"
        data |= dict(test=str(written(lfw / "test.csv", listed)), unseen_test_classes=form == "own")
        pairs = "Bo/Bo_0002.png Bo/Bo_0003.png 1\nAnn/Ann_0003.jpg Bo/Bo_0002.png 0\n"
        spec |= dict(type="Verification", pairs=str(written(lfw / "pairs.txt", pairs)))
        evaluation = dict(evaluator=spec)
    cfg = tiny(train=dict(trainer="Classifier"), evaluation=evaluation) | dict(data=data)
    with pytest.raises(ConfigError, match=r"\.allow_seen: the set has identities that are trained on \(.*Ann"):
        learner_of(cfg)
    spec["allow_seen"] = True
    learner_of(cfg)


@pytest.mark.parametrize("kinds", [[1] * 20 + [0] * 20, [0] * 19 + [1, 0] + [1] * 19, [1, 0] * 20])
def test_folds_are_stratified_however_the_pairs_are_sorted(kinds):
    """All distances are alike, so a fold with as many pairs of each kind is half right."""
    assert fold_accuracies(np.ones(40), np.array(kinds, bool), 10)[0].tolist() == [0.5] * 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10\t300\nAnn\t1\t2\n", "announces 6000 pairs, but has 1"),
        ("Ann\t1\t2\nAnn\t1\tBo\n", "line 2: 'Ann\t1\tBo' is not 'name number number'"),
        ("Ann\t1\tBo\nAnn\t1\t2\n", "line 1: 'Ann\t1\tBo' is not"),
        ("Ann\t1\t9\n", "line 1: 'Ann/Ann_0009.jpg' is not in"),
    ],
)
def test_a_bad_lfw_list_is_refused(lfw, text, message):
    with pytest.raises(DataError, match=message):
        PairSet(written(lfw / "pairs.txt", text))


def test_template_pooling_matches_the_reference():
    case = json.loads((GOLDEN / "templates.json").read_text())
    features, templates, media = (case["inputs"][key] for key in ("features", "template_ids", "media_ids"))
    pooled = pool_templates(torch.tensor(features), np.array(templates), np.array(media))
    assert_matches(pooled, case["expected"]["template_features"])


def test_cosines_by_blocks_are_those_of_the_pairs(monkeypatch):
    monkeypatch.setattr(matching, "_VALUES_AT_ONCE", 60)
    rng = np.random.default_rng(0)
    unit, (first, second) = rng.normal(size=(20, 3)).astype(np.float32), rng.integers(20, size=(2, 30))
    assert_matches(matching.pair_cosines(torch.from_numpy(unit), first, second), (unit[first] * unit[second]).sum(1))


@pytest.fixture
def ijb(tmp_path):
    for number in range(5):
        Image.new("RGB", (8, 8), (60 * number,) * 3).save(tmp_path / f"{number}.jpg")
    lists = {
        "media": "0.jpg 30 1\n1.jpg 30 1\n2.jpg 30 2\n3.jpg 7 3\n4.jpg 12 4\n",
        "pairs": "30 7 1\n12 7 1\n30 12 0\n12 30 0\n",
        "landmarks": "".join(f"{number}.jpg 3 3 5 3 4 4 3.2 5 4.8 5 0.99\n" for number in (4, 3, 2, 1, 0)),
    }
    return {key: str(written(tmp_path / f"{key}.txt", text)) for key, text in lists.items()}


def test_templates_are_compared_by_cosine(ijb):
    evaluator = Templates(**ijb, fars=(0.5,), image_size=16)
    assert [evaluator.samples.item(n).getpixel((8, 8))[0] for n in range(5)] == [0, 60, 120, 180, 240]
    # Template 30 points at 45 degrees, 7 at 34 and 12 at 63: the impostors lie between the two genuine pairs.
    features = torch.tensor([[1.0, 0], [3, 0], [0, 2], [3, 2], [1, 2]])
    assert evaluator.compute({"features": features}, evaluator.samples) == {"tar_at_0.5": 50}


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("pairs", "30 7 1\n\n30 8 0\n", r"pairs\.txt, line 3: template 8 has no image in .*media\.txt"),
        ("pairs", "30 7 1\n30 12 2\n", r"pairs\.txt, line 2: ends in 2"),
        ("pairs", "30 7 1\n30 12\n", r"pairs\.txt, line 2: '30 12' is not two template numbers"),
        ("pairs", "30 7 1\n", "only one kind of pair"),
        ("media", "0.jpg 30 1\n1.jpg 30 x\n", r"media\.txt, line 2: write the image's name"),
        ("media", "0.jpg 30 1\n9.jpg 30 1\n", r"media\.txt, line 2: there is no file '9\.jpg'"),
        ("landmarks", "0.jpg 3 3 5 3 4 4 3 5 5 5 1\n", r"media\.txt, line 2: .*1\.jpg is not in .*landmarks\.txt"),
    ],
)
def test_bad_template_lists_are_refused(ijb, tmp_path, key, text, message):
    written(tmp_path / f"{key}.txt", text)
    with pytest.raises(DataError, match=message):
        Templates(**ijb)


def test_a_run_scores_each_set_under_its_name(tmp_path, ijb):
    write_recordio(tmp_path / "data", classes=4, side=8)
    easy = write_verification_bin(tmp_path / "easy.bin", side=8)
    (tmp_path / "blank.bin").write_bytes(pickle.dumps(([PIXEL] * 40, [True, False] * 10)))
    cfg = dict(
        data=dict(type="RecordIO", root=str(tmp_path / "data"), batch_size=8, grayscale=True),
        model=dict(type="small_cnn", widths=[8], embedding_dim=4, head=dict(type="CosFace", s=8, m=0.1)),
        train=dict(total_steps=30, eval_step=15),
        evaluation=dict(val=[easy, str(tmp_path / "blank.bin")]),
        log=dict(tensorboard=False),
    )
    metrics = ssl_toolbox.train(cfg, tmp_path / "run", seed=1).metrics
    assert [metrics[name] for name in ("easy/accuracy", "blank/accuracy", "accuracy")] == [100, 50, 75]
    assert (metrics["main_metric"], metrics["best"]["accuracy"], metrics["split"]) == ("accuracy", 75, "val")
    assert (tmp_path / "run/easy_roc.png").exists()
    assert ssl_toolbox.evaluate(tmp_path / "run")["easy/threshold"] == metrics["easy/threshold"]

    cfg["evaluation"]["test"] = dict(ijb=dict(type="Templates", fars=[0.5], **ijb), again=dict(pairs=easy, flip=False))
    mixed = ssl_toolbox.evaluate(tmp_path / "run", cfg)
    assert mixed["score"] == (mixed["ijb/tar_at_0.5"] + mixed["again/accuracy"]) / 2
    assert "easy/accuracy" not in mixed

    write_recordio(tmp_path / "fewer", classes=3, side=8)  # named sets have nothing to do with the training classes
    assert ssl_toolbox.evaluate(tmp_path / "run", overrides=f"data root {tmp_path / 'fewer'}")["easy/accuracy"] == 100


def train_resume_and_test(cfg, folder):
    whole = ssl_toolbox.train(cfg, folder / "whole")
    resumed = ssl_toolbox.train(cfg, folder / "resumed", resume=whole.out / "checkpoint_00000002.pth.tar")
    ends = [read_checkpoint(run.out / LATEST)["ema_networks"] for run in (whole, resumed)]
    return ends, ssl_toolbox.evaluate(whole.out)


def test_a_face_run_on_two_processes_resumes_exactly_and_scores_as_on_one(tmp_path):
    write_recordio(tmp_path / "data", classes=4, side=8)
    sets = [write_verification_bin(tmp_path / f"{pairs}.bin", pairs, side=8) for pairs in (10, 20)]
    cfg = dict(
        seed=1,
        data=dict(type="RecordIO", root=str(tmp_path / "data"), batch_size=4, eval_batch_size=24),
        model=dict(type="small_cnn", widths=[4, 4, 4], min_size=2, head="AdaCos", deep_supervision="pool"),
        train=dict(total_steps=4, eval_step=2, init_head_from_means=True),
        swa=dict(start=2),
        evaluation=dict(val=sets),
        log=dict(tensorboard=False),
    )
    cfg["train"]["trainer"] = dict(type="CoTeaching", noise_rate=0.2)
    with Ranks(2, train_resume_and_test, cfg | {"ckpt": dict(keep=3)}, tmp_path) as ranks:
        first, second = ranks.results()
    assert first_difference(first, second) is None
    assert first_difference(*first[0]) is None
    assert first[1] == ssl_toolbox.evaluate(tmp_path / "whole")
    assert first[0][0].keys() == {"model", "peer"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(val=["a/lfw.bin", "b/lfw.bin"]), "evaluation.val: has two files of one name"),
        (dict(test=dict(type="PairSet", pairs="a.bin")), "evaluation.test: needs a name for each set"),
        (dict(val={"a/b": "a.bin"}), "'a/b' cannot name a set"),
        (dict(val=dict(a=dict(type="Classification"))), "evaluation.val.a: brings no images"),
        (dict(val=dict(a=dict(pairs="a.bin", root="b"))), "evaluation.val.a.root: applies to a list"),
        (dict(val="a.bin", evaluator="Verification"), "evaluation.evaluator: is for the data set's own"),
        (dict(evaluator=dict(type="PairSet", pairs="a.bin")), "evaluation.evaluator: brings its own images"),
    ],
)
def test_sets_that_cannot_apply_are_refused(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    write_verification_bin("a.bin", side=2)
    data = build_dataset(dict(type="RecordIO", root=str(RECORDED)))
    with pytest.raises(ConfigError, match=message):
        Evaluation(data, EvaluationSettings(**keys), torch.device("cpu"))


def test_a_file_called_pairs_names_its_set(tmp_path):
    write_verification_bin(tmp_path / "pairs.bin")
    assert list(build_sets([tmp_path / "pairs.bin"], "evaluation.test")) == ["pairs"]
