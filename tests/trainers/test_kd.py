import argparse
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.goldens import assert_matches, identity_case
from support.harness import Passthrough, batch_of, leaf, learner_of, ready_trainer, tiny
from support.paths import FIXTURES

from ssl_toolbox import Step
from ssl_toolbox.cli import distillation
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.errors import CheckpointError, ConfigError, DataError, RunFolderError
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.teacher.views import Conversion, InputFormat
from ssl_toolbox.experiments.teacher_cache import cache_teacher
from ssl_toolbox.experiments.training import train
from ssl_toolbox.models.stored import stored_network

CPU = torch.device("cpu")
ARCFACE = dict(type="ArcFace", s=8)


def unaugmented(mean=0.305, std=0.376, size=None):
    view = [dict(type="Resize", size=size)] * bool(size) + [dict(type="Normalize", mean=[mean], std=[std])]
    return dict(labeled_pipelines=[view], unlabeled_pipelines=[view], eval_pipeline=view)


def config(trainer, data=None, **sections):
    cfg = tiny(train=dict(trainer=trainer, total_steps=4), **sections)
    cfg["data"] = data if data and "type" in data else cfg["data"] | (data or {})
    return cfg


def kd(**keys):
    return dict(type="KD", **keys)


def trained(folder, data=None, **sections):
    return str(train(config("Classifier", data, **sections), folder).out)


def experiment(*args, **kwargs):
    return Experiment(load_config(config(*args, **kwargs)), CPU)


def answers(run):
    """The teacher's logits for the first batch of each split, and those batches."""
    batches = [next(stream) for stream in run.streams.values()]
    return [run.trainer.terms[0].teacher(batch) for batch in batches], batches


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("teacher"), model=dict(widths=[8, 16]))


@pytest.fixture(scope="module")
def margin_teacher(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("margin"), model=dict(widths=[8, 16], head=ARCFACE))


@pytest.fixture(scope="module")
def cache(teacher, tmp_path_factory):
    return cache_teacher(config(kd(teacher=teacher)), tmp_path_factory.mktemp("cache") / "cache.npz")


class Table:
    lacks_margin = False

    def __init__(self, **logits):
        self.logits = logits

    def __call__(self, batch):
        return torch.tensor(self.logits[batch.split])


def by_hand(table, **keys):
    return ready_trainer(kd(teacher="a table", **keys), load_teacher=lambda *_: table)


# The loss


def test_golden_case():
    case = identity_case("kd")
    inputs, step = case["inputs"], Step(0, 1)
    trainer = by_hand(Table(labeled=inputs["teacher_logits"]))  # the defaults are the case's T and alpha
    batch = batch_of(leaf(inputs["student_logits"]), labels=inputs["labels"])
    loss = trainer.compute_loss(batch, step.data_u, Passthrough(), step)["loss"]
    for name, value in {"loss": loss, "distill": step.logged["loss_kd"]}.items():
        assert_matches(value, case["expected"][name])
        assert value.item() != pytest.approx(case["must_not_match"][name], rel=0.5)


@pytest.mark.parametrize("unlabeled", [True, False])
def test_unlabeled_samples_get_the_gradient_of_the_paper(unlabeled):
    T, alpha, targets, own = 2.0, 0.5, [[2.0, 0.0, -1.0], [0.0, 0.0, 3.0]], leaf([[0.0, 1.0, 0.0], [1.0, 0.0, 2.0]])
    trainer = by_hand(Table(labeled=[[1.0, 0.0, 0.0]], unlabeled=targets), T=T, alpha=alpha, unlabeled=unlabeled)
    step = Step(0, 1, data_u=batch_of(own))
    trainer.compute_loss(batch_of(leaf([[0.0] * 3]), labels=[0]), step.data_u, Passthrough(), step)["loss"].backward()
    assert trainer.all_needs().unlabeled_views == unlabeled
    if unlabeled:
        assert_matches(own.grad, (alpha * T * ((own / T).softmax(1) - (leaf(targets) / T).softmax(1)) / 3).tolist())
    else:
        assert own.grad is None


@pytest.mark.parametrize("keep", [[True, False], [False, False]])
def test_only_kept_samples_are_distilled(keep):
    trainer, logits = by_hand(Table(labeled=[[3.0, 0.0]] * 2), alpha=1), leaf([[0.0, 1.0]] * 2)
    batch = batch_of(logits, labels=[0, 0])
    trainer.supervised_loss(Passthrough()(logits), batch, Step(0, 1), torch.tensor(keep)).backward()
    assert logits.grad.isfinite().all()
    assert logits.grad.any(1).tolist() == keep


# The online teacher


def test_the_teacher_is_its_ema_and_stays_frozen_and_out_of_the_run(teacher):
    run = experiment(kd(teacher=teacher))
    learner = Learner(run)
    run.trainer.train()
    for _ in range(3):
        learner.update()
    network, stored = run.trainer.terms[0].teacher.network, read_checkpoint(teacher)
    torch.testing.assert_close(network.state_dict(), stored["ema_state_dict"], rtol=0, atol=0)
    assert not torch.equal(network.head.weight, stored["state_dict"]["head.weight"])
    assert not any(module.training for module in network.modules())
    assert not any(weight.requires_grad for weight in network.parameters())
    assert not run.trainer.state_dict()
    assert len(learner.weights) == len(list(run.model.parameters()))


def test_unlabeled_data_is_loaded_only_if_there_is_some(teacher):
    assert "unlabeled" in experiment(kd(teacher=teacher)).streams
    assert "unlabeled" not in experiment(kd(teacher=teacher), dict(num_labeled=None)).streams


@pytest.mark.parametrize(("in_teacher", "in_student"), [(True, True), (True, False), (False, True)])
def test_a_margin_counts_only_if_both_have_one(teacher, margin_teacher, in_teacher, in_student):
    source, head = margin_teacher if in_teacher else teacher, ARCFACE if in_student else "Linear"
    run, step = experiment(kd(teacher=source, T=1), model=dict(head=head)), Step(0, 1)
    batch, student = next(run.streams["labeled"]), run.model.eval()
    run.trainer.compute_loss(batch, step.data_u, student, step)
    labels = batch.labels if in_teacher and in_student else None
    p, q = (one(batch.views[0], labels).logits.softmax(1) for one in (stored_network(read_checkpoint(source)), student))
    assert_matches(step.logged["loss_kd"], (p * (p / q).log()).sum(1).mean().item())


def test_the_teacher_sees_its_own_normalisation_and_size(tmp_path):
    own = unaugmented(mean=0.9, std=0.1, size=16)
    source = trained(tmp_path, own)
    got, _ = answers(experiment(kd(teacher=source), unaugmented()))
    _, batches = answers(experiment(kd(teacher=source), own))
    for logits, batch in zip(got, batches, strict=True):  # resizing bytes rounds, resizing floats does not
        torch.testing.assert_close(
            logits, stored_network(read_checkpoint(source))(batch.views[0]).logits, atol=0.01, rtol=0
        )


def test_channels_are_converted_as_pillow_does():
    pixels = np.random.RandomState(0).randint(0, 256, (4, 4, 3), dtype=np.uint8)
    colour = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    grey = torch.tensor(np.array(Image.fromarray(pixels).convert("L")))[None, None] / 255
    rgb, one = InputFormat((3, 4, 4), ([0.0, 0.5, 1.0], [0.5] * 3)), InputFormat((1, 4, 4), None)
    mean = torch.tensor([0.0, 0.5, 1.0])[:, None, None]
    torch.testing.assert_close(Conversion(rgb, one, CPU)((colour - mean) / 0.5), grey, atol=1 / 255, rtol=0)
    torch.testing.assert_close(Conversion(one, rgb, CPU)(grey), (grey - mean) / 0.5)
    with pytest.raises(ConfigError, match="Only grey and colour"):
        Conversion(one, InputFormat((16,), None), CPU)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_config_with_weights_is_a_teacher(teacher, tmp_path, as_file):
    torch.save(read_checkpoint(teacher)["ema_state_dict"], tmp_path / "weights.pt")
    source = dict(model=dict(type="small_cnn", widths=[8, 16]), pretrained=str(tmp_path / "weights.pt"))
    source["data"] = dict(eval_pipeline=unaugmented()["eval_pipeline"])
    (tmp_path / "teacher.json").write_text(json.dumps(source))
    source = str(tmp_path / "teacher.json") if as_file else source
    got, expected = (answers(experiment(kd(teacher=one), unaugmented(0.8, 0.1)))[0] for one in (source, teacher))
    torch.testing.assert_close(got, expected)


def test_unusable_teachers_are_refused(teacher, tmp_path):
    trunk = {name: values for name, values in read_checkpoint(teacher)["state_dict"].items() if "head" not in name}
    torch.save(trunk, tmp_path / "trunk.pt")
    model = dict(type="small_cnn", widths=[8, 16])
    for source, error, message in [
        (None, ConfigError, "--other-args 'train trainer teacher PATH'"),
        (str(tmp_path / "absent"), CheckpointError, "teacher: there is no checkpoint"),
        (str(tmp_path / "trunk.pt"), ConfigError, "not written by ssl_toolbox"),
        (dict(pretrained=teacher), ConfigError, "no 'model'"),
        (dict(model=model), ConfigError, "would be random"),
        (dict(model=model, pretrained=str(tmp_path / "trunk.pt")), ConfigError, "would be random.*head.weight"),
    ]:
        with pytest.raises(error, match=message):
            experiment(kd(teacher=source))


# The cache


def image_folder(root, classes="ab", **keys):
    random = np.random.RandomState(0)
    for folder in [*classes, "unlabeled"]:
        (root / folder).mkdir(parents=True)
        for number in range(6):
            Image.fromarray(random.randint(0, 256, (8, 8), dtype=np.uint8)).save(root / folder / f"{number}.bmp")
    data = dict(type="ImageFolder", root=str(root), image_size=8, grayscale=True, batch_size=4, mu=4, num_labeled=4)
    return data | unaugmented() | keys


def assert_cache_equals_online(source, path, data, **sections):
    cached, online = (experiment(keys, data, **sections) for keys in (kd(cache=str(path)), kd(teacher=source)))
    got, expected = answers(cached)[0], answers(online)[0]
    assert len(got) == 2
    for ours, theirs in zip(got, expected, strict=True):
        spread = (theirs - theirs.roll(1, 0)).abs().max()  # how far off another sample's row would be
        assert (ours - theirs).abs().max() < min(0.01, spread / 5)


@pytest.mark.parametrize("seed", [1, 2])
def test_one_cache_equals_the_online_teacher_for_any_split(teacher, cache, seed):
    assert_cache_equals_online(teacher, cache, unaugmented() | dict(val_size=100, imbalance=2), seed=seed)
    with np.load(cache, allow_pickle=False) as stored:
        assert stored["outputs"].dtype == np.float16
        assert stored["outputs"].shape[1] == 10


@pytest.mark.parametrize("head", [ARCFACE, "Linear"])
def test_a_margin_survives_the_cache(margin_teacher, tmp_path, head):
    path = cache_teacher(config(kd(teacher=margin_teacher)), tmp_path / "cache")
    assert_cache_equals_online(margin_teacher, path, unaugmented(), model=dict(head=head))


@pytest.mark.parametrize("head", [ARCFACE, "Linear"])
def test_an_ensemble_survives_the_cache(tmp_path, head):
    cfg = config("MutualLearning", model=dict(head=head), evaluation=dict(network="ensemble"))
    source = train(cfg, tmp_path / "teacher").out
    path = cache_teacher(config(kd(teacher=source)), tmp_path / "cache")
    assert_cache_equals_online(source, path, unaugmented(), model=dict(head=head))


def test_embeddings_are_stored_when_they_are_smaller(tmp_path):
    source = trained(tmp_path / "teacher", model=dict(widths=[4]))
    path = cache_teacher(config(kd(teacher=source)), tmp_path / "cache")
    assert_cache_equals_online(source, path, unaugmented())
    with np.load(path) as stored:
        assert stored["outputs"].shape[1] == 4


@pytest.mark.parametrize("preload", [False, True])
def test_a_cache_of_files_with_their_own_pool_moves_with_them(tmp_path, preload):
    data = image_folder(tmp_path / "images", preload=preload)
    source = trained(tmp_path / "teacher", data)
    path = cache_teacher(config(kd(teacher=source), data), tmp_path / "cache")
    moved = (tmp_path / "images").rename(tmp_path / "moved")
    assert_cache_equals_online(source, path, data | dict(root=str(moved)), seed=5)


def swap(first, second):
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)


@pytest.mark.parametrize("preload", [False, True])
def test_a_cache_of_other_data_is_refused(tmp_path, preload):
    data = image_folder(tmp_path / "images", preload=preload, num_labeled=None)
    path = cache_teacher(config(kd(teacher=trained(tmp_path / "teacher", data)), data), tmp_path / "cache")
    changes = [
        (lambda root: swap(root / "a/0.bmp", root / "a/1.bmp"), "0.bmp is new, changed or in another place"),
        (lambda root: Image.new("L", (8, 8)).save(root / "unlabeled/3.bmp"), "3.bmp is new, changed"),
        (lambda root: (root / "b/5.bmp").unlink(), "written for 12 items, and the data set has 11"),
    ]
    for number, (change, message) in enumerate(changes):
        change(root := shutil.copytree(tmp_path / "images", tmp_path / str(number)))
        with pytest.raises(DataError, match=f"belongs to other data.*{message}"):
            experiment(kd(cache=str(path)), data | dict(root=str(root)))


def test_other_classes_are_refused(teacher, cache, tmp_path):
    data = image_folder(tmp_path, classes="abcdefghij", num_labeled=None)
    for keys in (kd(teacher=teacher), kd(cache=str(cache))):
        with pytest.raises(CheckpointError, match=r"other classes.*only the data has \['a'"):
            experiment(keys, data)


def test_a_cache_is_checked_against_a_configured_teacher(teacher, margin_teacher, cache, tmp_path, warnings_logged):
    experiment(kd(teacher=shutil.copytree(teacher, tmp_path / "copy"), cache=cache))
    with pytest.raises(CheckpointError, match="is not the cache of"):
        experiment(kd(teacher=margin_teacher, cache=cache))
    experiment(kd(teacher=tmp_path / "gone", cache=cache))
    assert "was not checked" in warnings_logged()


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty", "foreign", "newer"])
def test_a_damaged_cache_is_refused(cache, tmp_path, damage):
    content, path = bytearray(cache.read_bytes()), tmp_path / "cache.npz"
    content[len(content) // 2] ^= damage == "flipped"
    path.write_bytes({"truncated": content[:-100], "empty": b""}.get(damage, content))
    if damage == "foreign":
        np.savez(path, outputs=np.zeros(3))
    if damage == "newer":
        np.savez(path, ssl_toolbox_teacher_cache=np.frombuffer(b'{"format_version": 99}', dtype=np.uint8))
    with pytest.raises(CheckpointError, match="Upgrade" if damage == "newer" else "damaged or not a teacher cache"):
        experiment(kd(cache=str(path)))


def test_cache_teacher_replaces_only_a_cache(teacher, cache, tmp_path):
    with pytest.raises(RunFolderError, match="is not a teacher cache"):
        cache_teacher(config(kd(teacher=teacher)), f"{teacher}/checkpoint.pth.tar")
    with pytest.raises(ConfigError, match="names 0 teachers"):
        cache_teacher(config("Classifier"), shutil.copy(cache, tmp_path))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [cache.read_bytes()]


# From a config alone


def test_the_recipe_trains_from_a_cache_without_its_teacher(teacher, tmp_path):
    parser, source, path = argparse.ArgumentParser(), shutil.copytree(teacher, tmp_path / "teacher"), tmp_path / "cache"
    distillation.add_commands(parser.add_subparsers())
    options = parser.parse_args(
        ["cache-teacher", "--cfg", "digits/kd", "--out", str(path), "--other-args", f"train trainer teacher {source}"]
    )
    options.run(options)
    shutil.rmtree(source)
    overrides = f"train trainer cache {path}|train total_steps 2|log tensorboard False"
    assert train("digits/kd", tmp_path / "run", overrides=overrides).metrics["step"] == 2


def test_fixmatch_with_ghm_and_a_teacher(teacher, tmp_path):
    def weights(name, **parts):
        result = train(config(dict(type="FixMatch", threshold=0.1, **parts)), tmp_path / name)
        return read_checkpoint(result.checkpoint)["state_dict"]["head.weight"]

    terms = [dict(type="KD", teacher=teacher, T=4, alpha=0.5)]
    combined = weights("all", reweight="GHM", terms=terms)
    assert combined.isfinite().all()
    assert not torch.equal(combined, weights("no teacher", reweight="GHM"))
    assert not torch.equal(combined, weights("no GHM", terms=terms))


def test_a_teacher_that_saw_the_only_scored_images_is_refused(tmp_path):
    data = dict(type="ImageFolder", root=str(FIXTURES / "images/train"), image_size=8, batch_size=4, val_size=2)
    train(tiny(train=dict(trainer="Classifier", total_steps=1)) | dict(data=data), tmp_path)
    student = tiny(train=dict(trainer=dict(type="KD", teacher=str(tmp_path)))) | dict(data=data)
    learner_of(student)
    with pytest.raises(ConfigError, match="the teacher was trained on this run's validation images"):
        learner_of(student, "seed 2")
