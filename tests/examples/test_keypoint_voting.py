import ast
import json
import math
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from plugins import faulty  # noqa: F401
from scipy.spatial.transform import Rotation
from support.goldens import assert_matches, identity_case
from support.paths import EXAMPLES, GOLDEN
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ssl_toolbox
from ssl_toolbox import Batch, DataError, Interrupted, Output, Step, build_trainer, evaluate, load_config, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference

EXAMPLE = EXAMPLES / "keypoint_voting"
CONFIG = EXAMPLE / "config.py"
sys.path.append(str(EXAMPLE.parent))

from keypoint_voting import FusionNet, LineMOD, PoseError, SyntheticLineMOD, pose, scenes  # noqa: E402
from keypoint_voting.network import salient_points  # noqa: E402
from keypoint_voting.trainer import offset_loss  # noqa: E402

CASES = json.loads((GOLDEN / "keypoints.json").read_text())["cases"]
QUARTER_TURN = [[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]


def pose_of(rotation, translation):
    return torch.tensor(np.column_stack([rotation, translation]))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("scenes")


@pytest.fixture(scope="module")
def source(root):
    return SyntheticLineMOD(root, num_train=24, num_test=7)


def test_it_imports_only_the_public_api():
    used = set()
    for node in (node for path in EXAMPLE.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("ssl_toolbox") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("ssl_toolbox"):
            assert node.module == "ssl_toolbox"
            used |= {alias.name for alias in node.names}
    assert {"DATASETS", "MODELS", "TRAINERS", "EVALUATORS"} <= used <= set(ssl_toolbox.__all__)


@pytest.mark.parametrize("name", ["sel_keypoints_k3", "sel_keypoints_k8"])
def test_selection_golden(name):
    case = CASES[name]
    features = torch.tensor(case["inputs"]["feature_map"]).float()
    selected = salient_points(features, case["hyperparameters"]["num_keypoints"])
    assert selected.dtype == torch.int64
    assert selected.tolist() == case["expected"]["indices"]


def test_offset_loss_golden():
    case = CASES["offset_l1"]
    losses = offset_loss(*(torch.tensor(case["inputs"][name]) for name in ("pred", "target", "labels")))
    assert_matches(losses, case["expected"]["per_sample_keypoint"])


def test_the_configured_objective_is_the_golden_focal_loss_and_the_summed_offsets():
    case, settings = identity_case("focal"), load_config(CONFIG)["train"]["trainer"]
    logits, labels = torch.tensor(case["inputs"]["logits"], requires_grad=True), torch.tensor(case["inputs"]["labels"])
    # The points are the pixels in reverse. Each vote is (1, 1, 1) + (0.5, 0.5, 0.5), and each keypoint (2, 2, 2).
    maps = dict(pixels=torch.arange(4, -1, -1).expand(2, 5), points=torch.ones(2, 5, 3))
    output = Output(logits, logits, maps=maps | dict(offsets=torch.full((2, 4, 5, 3), 0.5)))
    extras = dict(mask=labels.flip(1)[:, None], keypoints=torch.full((2, 9, 3), 2.0))
    batch = Batch([logits], torch.ones(2).long(), torch.arange(2), extras)
    losses = build_trainer(settings, num_classes=3).compute_loss(batch, Batch.empty(), lambda _: output, Step(0, 1))
    losses["loss"].backward()
    weight, per_keypoint = settings["lambda_class"], 2 * 1.5 * 4 / 4.001
    assert_matches(losses["loss"], weight * case["expected"]["loss"] + 4 * per_keypoint)
    assert_matches(losses["loss_center"], per_keypoint)
    assert_matches(logits.grad / weight, case["expected"]["grad_logits_detached_factor"])


@pytest.mark.parametrize("kind", ["noisy", "flat", "mirrored"])
def test_the_pose_fit_agrees_with_scipy(kind):
    random = np.random.default_rng(0)
    points = random.normal(size=(9, 3)) * [1, 1, kind != "flat"]
    moved = np.stack([Rotation.from_rotvec(random.normal(size=3)).apply(points) + n for n in range(6)])
    moved = random.normal(moved, 0.1) * [1, 1, -1 if kind == "mirrored" else 1]
    for fitted, target in zip(pose.fit_pose(torch.tensor(points), torch.tensor(moved)), moved, strict=True):
        rotation, _ = Rotation.align_vectors(target - target.mean(0), points - points.mean(0))
        expected = pose_of(rotation.as_matrix(), target.mean(0) - rotation.apply(points.mean(0)))
        torch.testing.assert_close(fitted, expected)


def test_add_and_add_s_by_hand():
    square = torch.tensor([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]).double()
    poses = torch.stack([pose_of(QUARTER_TURN, [0, 0, 0]), pose_of(np.eye(3), [0, 0, 3])])
    truths = pose_of(np.eye(3), [0, 0, 0]).expand(2, 3, 4)
    assert_matches(pose.add(square, poses, truths), [math.sqrt(2), 3])
    assert_matches(pose.add_s(square, poses, truths), [0, 3])
    assert_matches(pose.degrees_between(poses, truths), [90, 0])
    # From the true 0, 1 and 5 to the nearest of 4, 5 and 9 is 4, 3 and 0. The other way it would be 1, 0 and 4.
    line = torch.tensor([[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]).double()
    assert_matches(pose.add_s(line, pose_of(np.eye(3), [4, 0, 0])[None], truths[:1]), [7 / 3])


def test_the_election_ignores_stray_votes_and_the_background():
    votes = torch.tensor([0.099, 0.1, 0.101, 0.9, 0.7, *[0.12] * 6])[None, None, :, None].expand(1, 2, 11, 3)
    assert_matches(pose.elect(votes, torch.arange(11)[None] < 5, 0.02), [[[0.1] * 3] * 2])


def test_a_ray_meets_the_nearest_face():
    boxes = np.array(
        [[[-1, -1, 8], [1, 1, 9]], [[-1, -1, 4], [1, 1, 5]], [[2, -1, 1], [3, 1, 9]], [[-9] * 3, [9, 9, -1]]]
    )
    reach, box, face = scenes.cast(np.zeros(3), np.array([[0.01, 0.01, 1], [1, 0.01, 1], [-1, 0.01, 1]]).T, boxes)
    assert (reach.tolist(), box[:2].tolist(), face[:2].tolist()) == ([4, 2, math.inf], [1, 2], [4, 0])


def test_depth_mask_pose_and_model_describe_one_scene(source):
    def signed_distance(points):
        beyond = np.maximum(scenes.BRACKET[:, 0] - points[:, None], points[:, None] - scenes.BRACKET[:, 1])
        return beyond.max(2).min(1)

    assert not signed_distance((1000 * source.train.items.target.vertices).round().numpy()).any()
    assert source.train.items.target.diameter == pytest.approx(math.hypot(0.12, 0.08, 0.08))
    for item in map(source.train.item, range(len(source.train))):
        points, mask = item["input"][3:].flatten(1).T, item["mask"].flatten()
        on_model = (1000 * (points - item["pose"][:, 3]) @ item["pose"][:, :3]).numpy()
        distances, measured = signed_distance(on_model), points[:, 2] > 0
        assert mask.sum() > 100
        assert np.abs(distances[mask & measured]).max() < 5  # the depth's noise is 1 mm
        assert np.abs(distances[mask & measured]).mean() < 1
        assert distances[~mask & measured & torch.tensor(on_model[:, 2] > -35)].min() > 5  # all above the table


def test_scenes_depend_on_the_seed_alone_and_are_rendered_once(source, tmp_path, monkeypatch):
    calls, write = [], scenes.write_scenes
    monkeypatch.setattr(scenes, "write_scenes", lambda *arguments: (calls.append(arguments), write(*arguments)))
    (tmp_path / "synthetic-2-1-seed0.partial" / "models").mkdir(parents=True)  # as a killed run leaves it
    with ThreadPoolExecutor(2) as threads:
        both = list(threads.map(lambda _: SyntheticLineMOD(tmp_path, 2, 1), range(2)))
    assert len(calls) == 1
    assert all(one.train.item(1)["input"].equal(source.train.item(1)["input"]) for one in both)
    assert not SyntheticLineMOD(tmp_path, 2, 1, scene_seed=1).train.item(1)["pose"].equal(source.train.item(1)["pose"])
    assert not any(source.test.item(0)["pose"].equal(frame.pose) for frame in source.train.items.frames)


@pytest.fixture
def linemod(tmp_path):
    """A frame with the real set's size, camera and file formats, in which another object is listed first."""
    folder = tmp_path / "data" / "10"
    depth, mask = np.zeros((480, 640), np.uint16), np.zeros((480, 640, 3), np.uint8)
    depth[100, 500:503], mask[100, 500] = 1000, 255
    for kind, pixels in dict(rgb=mask, depth=depth, mask=mask).items():
        (folder / kind).mkdir(parents=True)
        Image.fromarray(pixels).save(folder / kind / "0004.png")
    entry = "- cam_R_m2c: [0, -1, 0, 1, 0, 0, 0, 0, 1]\n  cam_t_m2c: {}\n  obj_bb: [244, 150, 44, 58]\n  obj_id: {}\n"
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz"))
    (tmp_path / "models").mkdir()
    for name, text in {
        "data/10/train.txt": "0004\r\n",
        "data/10/test.txt": "0004",
        "data/10/gt.yml": "4:\n" + entry.format([0, 0, 0], 1) + entry.format([-100.0, 20.0, 1000.0], 10),
        "data/10/info.yml": "4:\n  cam_K: [572.4114, 0.0, 325.2611, 0.0, 573.57043, 242.04899, 0.0, 0.0, 1.0]\n"
        "  depth_scale: 0.5\n",
        "models/models_info.yml": "10: {diameter: 164.6, min_x: -75.0, size_x: 150.0}\n",
        "models/obj_10.ply": f"ply\nformat ascii 1.0\ncomment by hand\nelement vertex 3\n{properties}element face 1\n"
        "property list uchar int vertex_indices\nend_header\n0 0 0 0 0 1 \n40 0 0 0 0 1 \n0 20 0 0 0 1 \n3 0 1 2\n",
    }.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_the_real_layout_is_read_and_few_pixels_are_repeated(linemod):
    samples = LineMOD(linemod, object_id=10).test
    item, target = samples.item(0), samples.items.target
    assert (target.symmetric, target.diameter, len(target.vertices)) == (True, pytest.approx(0.1646), 3)
    assert item["mask"].nonzero().tolist() == [[100, 500]]
    assert_matches(item["input"][:, 100, 500], [1, 1, 1, 174.7389 / 572.4114 / 2, -142.04899 / 573.57043 / 2, 0.5])
    assert_matches(item["keypoints"][0], [-0.1 - 0.01, 0.02 + 0.02, 1])
    output = FusionNet(2, points=6, width=2).eval()(item["input"][None])
    assert sorted(output.maps["pixels"][0].tolist()) == [64500, 64500, 64501, 64501, 64502, 64502]
    assert output.maps["offsets"].shape == (1, 9, 6, 3)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("data/10/mask/0004.png", Path.unlink, "0004.png is missing"),
        ("data/10/gt.yml", lambda path: path.write_text("4: []"), "object 10 for frame 0004 from .*gt.yml"),
        ("data/10/info.yml", lambda path: path.write_text("!!python/object/apply:os.getcwd []"), "plain YAML"),
        ("data/10/test.txt", lambda path: path.write_text(""), "number on each line from .*test.txt"),
        ("data/10/depth/0004.png", lambda path: Image.new("L", (640, 480)).save(path), "16-bit"),
        ("data/10/rgb/0004.png", lambda path: Image.new("RGB", (64, 48)).save(path), "differ in size"),
        ("models/obj_10.ply", lambda path: path.write_text(path.read_text().replace("ascii", "binary")), "ASCII PLY"),
        ("data", shutil.rmtree, "Set data.root"),
    ],
)
def test_bad_files_are_named(linemod, name, damage, message):
    damage(linemod / name)
    with pytest.raises(DataError, match=message):
        LineMOD(linemod, object_id=10).test.item(0)


def test_shifted_votes_give_that_error_and_the_picture_marks_the_points(source):
    samples, evaluator, pixels = source.test, PoseError(salient=1), torch.arange(0, 4800, 7).expand(7, -1)
    extras = {name: torch.stack([samples.item(n)[name] for n in range(7)]) for name in ("mask", "pose", "keypoints")}
    found, salience = extras["mask"].flatten(1)[:, ::7], (pixels == 707).float()[:, None]
    votes = extras["keypoints"][:, :9, None] + torch.where(found[:, None, :, None], torch.tensor([3e-3, 0, 4e-3]), 1)
    maps = dict(pixels=pixels, points=torch.ones(*pixels.shape, 3), offsets=votes - 1, salience=salience)
    output = Output(torch.stack([~found, found], 1).float(), salience, maps=maps)
    rows = evaluator.collect(output, Batch([], samples.labels, torch.arange(7), extras))
    figures = evaluator.compute(rows, samples)
    assert_matches([figures[name] for name in ("error_mm", "accuracy", "iou")], [5, 100, 100])

    trained_on = np.stack([frame.pose for frame in source.train.items.frames])
    vertices = samples.items.target.vertices.numpy()
    usual = Rotation.from_matrix(trained_on[:, :, :3]).mean().apply(vertices) + trained_on[:, :, 3].mean(0)
    errors = [np.linalg.norm(vertices @ true[:, :3].T + true[:, 3] - usual, axis=1) for true in extras["pose"].numpy()]
    assert_matches(figures["mean_pose_error_mm"], 1000 * np.mean(errors))

    picture = evaluator.plots(rows, samples)["points"].axes[0]
    background, on_object, salient = picture.collections
    assert picture.get_title() == "synthetic 0024"
    assert salient.get_offsets().tolist() == [[67, 8]]
    assert (len(background.get_offsets()), len(on_object.get_offsets())) == ((~found[0]).sum(), found[0].sum())
    assert math.isnan(evaluator.compute(rows | dict(keypoints=rows["keypoints"] * math.nan), samples)["error_mm"])


def short(root, steps=6, tensorboard=False):
    cfg = load_config(CONFIG, f"seed 1|train total_steps {steps}|train eval_step {steps}|model points 128")
    cfg["data"] |= dict(root=str(root), num_train=24, num_test=7, val_size=4, batch_size=4, eval_batch_size=3)
    cfg["train"]["bn_momentum"]["decay_samples"] = 8
    cfg["log"] |= dict(interval=5, tensorboard=tensorboard)
    return cfg


def test_it_learns_draws_its_points_and_is_evaluated_from_the_checkpoint(root, tmp_path):
    cfg = short(root, steps=30, tensorboard=True)
    result = train(cfg, tmp_path / "run")
    (_, first), *_, (_, last) = result.metrics["losses"]
    assert last < 0.8 * first
    events = EventAccumulator(str(result.out)).Reload()
    assert [(image.step, image.width) for image in events.Images("val/points")] == [(30, 1000)]
    figures = evaluate(result.checkpoint, cfg, tmp_path / "test")
    assert "mean_pose_error_mm" in figures
    assert figures == {name: result.metrics[name] for name in figures}
    assert (result.out / "points.png").read_bytes() == (tmp_path / "test" / "points.png").read_bytes()


def stop_and_resume(root, out):
    cfg = short(root)
    cfg["train"]["trainer"]["terms"] = ["Signals"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PoseError, "plots", lambda *_: {})
        train(cfg, out / "whole")
        patch.setenv("SIGNAL", "SIGTERM 2 0")
        with pytest.raises(Interrupted, match="at step 3"):
            train(cfg, out / "resumed")
        train(cfg, out / "resumed", resume=True)


@pytest.mark.parametrize("count", [1, 2])
def test_it_resumes_exactly(tmp_path, count):
    if count == 1:
        stop_and_resume(tmp_path, tmp_path)
    else:
        with Ranks(count, stop_and_resume, tmp_path, tmp_path) as ranks:
            ranks.results()
    whole, resumed = read_checkpoint(tmp_path / "whole"), read_checkpoint(tmp_path / "resumed")
    for part in ("step", "networks", "optimizer", "acc"):
        assert first_difference(whole[part], resumed[part], part) is None
