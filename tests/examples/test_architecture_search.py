import ast
import itertools
import math
import sys

import pytest
import torch
from plugins import faulty  # noqa: F401
from support.harness import batch_of, ready_trainer
from support.paths import EXAMPLES
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ssl_toolbox
from ssl_toolbox import CheckpointError, ConfigError, Interrupted, RunFolderError, Step, build_model, evaluate, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference

EXAMPLE = EXAMPLES / "architecture_search"
sys.path.append(str(EXAMPLE))

from single_path.export import export_network  # noqa: E402
from single_path.supernet import gate  # noqa: E402

CONFIG = EXAMPLE / "config.py"
SHAPE = (2, 7, 6)
SMALL = dict(stem_width=4, stem_stride=1, last_width=5, embedding_dim=3)
BLOCKS = [dict(expansion=8, width=4), dict(expansion=6, width=6, stride=2), dict(expansion=4, width=6)]
FIXED = 2 * 4 * 9 + 6 * 5 + 5 * 4 * 3 + 5 * 3  # stem, 1×1, depthwise over the 4×3 map, linear
LARGEST = FIXED + 8 * (25 + 4 + 4) + 6 * (25 + 4 + 6) + 4 * (25 + 6 + 6)
OPEN, CLOSED = 0.0, 100.0


def built(kind="Supernet", blocks=BLOCKS, **keys):
    torch.manual_seed(0)
    return build_model(dict(type=kind, blocks=blocks, **SMALL | keys), num_classes=5, input_shape=SHAPE)


def decide(block, *decisions):
    block.thresholds.data = torch.tensor([OPEN if decision else CLOSED for decision in decisions])


def ordinary(supernet, **keys):
    network = built("BottleneckNet", [block._asdict() for block in supernet.chosen_blocks()], **keys)
    supernet.copy_chosen_weights(network)
    return network.train(supernet.training)


@pytest.mark.parametrize(("threshold", "value"), [(4.0, 1), (5.0, 1), (7.0, 0)])
def test_a_gate_is_a_step_with_the_gradient_of_a_sigmoid(threshold, value):
    weights, limit = torch.tensor([3.0, 4.0], requires_grad=True), torch.tensor(threshold, requires_grad=True)
    decision = gate(weights, limit)
    decision.backward()
    slope = 1 / (2 + 2 * math.cosh(5 - threshold))
    assert decision.item() == value
    assert limit.grad.item() == pytest.approx(-slope)
    assert weights.grad.tolist() == pytest.approx([0.6 * slope, 0.8 * slope])


@pytest.mark.parametrize(
    ("thresholds", "gates"),
    [
        # Four channels of ones and four of twos. The ring's norm is √320 = 17.9; the halves' norms
        # are 10 and 20 with the ring, and 6 and 12 without.
        ((17.8, 9.9, 19.9), (1, 1, 1)),
        ((17.8, 10.1, 19.9), (1, 0, 1)),
        ((17.8, 9.9, 20.1), (1, 1, 0)),
        ((18.0, 6.1, 12.1), (0, 0, 0)),
        ((18.0, 5.9, 11.9), (0, 1, 1)),
    ],
)
def test_each_gate_tests_its_own_weights(thresholds, gates):
    block = built().blocks[0]
    block.depthwise.conv.weight.data[:4], block.depthwise.conv.weight.data[4:] = 1, 2
    block.thresholds.data = torch.tensor(thresholds)
    assert block.gates() == gates


@pytest.mark.parametrize(
    ("decisions", "residual", "strided"),
    [((1, 1, 1), 264, 210), ((0, 1, 1), 136, 114), ((1, 1, 0), 132, 105), ((0, 1, 0), 68, 57), ((1, 0, 1), 0, 210)],
)
def test_the_cost_counts_the_weights_in_use(decisions, residual, strided):
    supernet = built()
    assert (supernet.cost(), supernet.least_cost()) == (LARGEST, FIXED + 57)
    for block in supernet.blocks[:2]:
        decide(block, *decisions)
    assert supernet.cost() == FIXED + residual + strided + 148


def test_the_smallest_kernels_and_halves_of_the_face_layout_have_its_known_size():
    stages = [(128, 64, 1, 2), (256, 64, 2, 1), (256, 64, 1, 8), (512, 128, 2, 1), (512, 128, 1, 16)]
    stages += [(1024, 128, 2, 1), (512, 128, 1, 4)]
    blocks = [(expansion, width, stride) for expansion, width, stride, count in stages for _ in range(count)]
    context = dict(num_classes=2, input_shape=(3, 112, 112))
    supernet = build_model(dict(type="Supernet", blocks=blocks), **context)
    for block in supernet.blocks:
        decide(block, 0, 1, 0)
    network = build_model(dict(type="BottleneckNet", blocks=supernet.chosen_blocks()), **context)
    assert sum(weight.numel() for name, weight in network.named_parameters() if "head" not in name) == 2_127_616


def losses_at(index, supernet, **keys):
    """The run has 5 steps an epoch."""
    trainer, step = ready_trainer(dict(type="SinglePathSearch", **keys), supernet), Step(index, 100)
    batch = batch_of(torch.randn(4, *SHAPE), labels=[0, 1, 2, 3])
    return trainer.compute_loss(batch, None, supernet, step)


@pytest.mark.parametrize(
    ("index", "target", "penalty"), [(29, LARGEST / 2, 0), (30, LARGEST / 2, 10.2101), (30, LARGEST, 0)]
)
def test_the_penalty_starts_after_six_epochs_and_only_above_the_target(index, target, penalty):
    supernet = built()
    losses = losses_at(index, supernet, target=target)
    assert (losses["loss"] - losses["loss_x"]).item() == pytest.approx(penalty, abs=1e-4)  # 5 × 2^1.03
    if penalty:
        losses["penalty"].backward()
        assert (supernet.blocks[0].thresholds.grad < 0).all()
        assert supernet.blocks[1].thresholds.grad[1] == 0  # a strided block cannot be dropped


def test_gates_drop_out_only_in_training_and_only_during_the_delay():
    supernet, maps = built(), torch.randn(3, 4, 7, 6)
    block = supernet.blocks[0]

    def share_skipped():
        return sum(torch.equal(block(maps), maps) for _ in range(300)) / 300

    losses_at(29, supernet)
    assert share_skipped() == pytest.approx(0.2, abs=0.07)
    block.eval()
    assert share_skipped() == 0
    losses_at(30, supernet.train())
    assert share_skipped() == 0


@pytest.mark.parametrize(
    ("index", "keys", "final"),
    [(75, {}, True), (74, {}, False), (75, dict(target=LARGEST - 265), False), (99, dict(settle=0), False)],
)
def test_decisions_that_meet_the_target_become_final_in_the_last_quarter(index, keys, final):
    supernet = built()
    decide(supernet.blocks[0], 1, 0, 1)
    losses_at(index, supernet, **dict(target=LARGEST - 264) | keys)["loss"].backward()
    decide(supernet.blocks[0], 0, 1, 0)
    assert supernet.blocks[0].gates() == ((1, 0, 1) if final else (0, 1, 0))


@pytest.mark.parametrize(("index", "target"), [(76, LARGEST - 265), (40, LARGEST - 264)], ids=["tighter", "extended"])
def test_final_decisions_open_again_under_another_config(index, target):
    supernet = built()
    decide(supernet.blocks[0], 1, 0, 1)
    losses_at(75, supernet, target=LARGEST - 264)
    losses_at(index, supernet, target=target)
    decide(supernet.blocks[0], 0, 1, 0)
    assert supernet.blocks[0].gates() == (0, 1, 0)


@pytest.mark.parametrize(("target", "warned"), [(LARGEST, False), (LARGEST - 1, True)])
def test_a_missed_target_is_warned_of(target, warned, warnings_logged):
    losses_at(99, built(), target=target)
    assert ("ends above its target" in warnings_logged()) == warned


@pytest.mark.parametrize("decision", [0, 1])
def test_the_task_reaches_every_threshold_of_open_and_closed_gates(decision):
    supernet = built()
    block = supernet.blocks[0]
    for position in range(3):
        block.thresholds.data, block.thresholds.grad = torch.zeros(3), None
        block.thresholds.data[position] = 0 if decision else 2
        assert block.gates()[position] == decision
        losses_at(30, supernet)["loss_x"].backward()
        assert 1e-4 < block.thresholds.grad[position].abs() < 10


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("decisions", list(itertools.product([0, 1], repeat=3)), ids=str)
def test_the_exported_network_gives_the_supernets_outputs(decisions, passes):
    supernet = built(passes=passes)
    for name, values in supernet.state_dict().items():
        if values.ndim == 1 and "settled" not in name:  # offsets and statistics that a masked channel would let through
            values.uniform_(0.5, 1.5) if name.endswith("running_var") else values.normal_()
    decide(supernet.blocks[0], *decisions)
    decide(supernet.blocks[1], *decisions)
    decide(supernet.blocks[2], 1, 1, 1)
    network, inputs = ordinary(supernet, passes=passes), torch.randn(4, *SHAPE)

    large_kernel, kept, full_width = decisions
    kernel, divisor = 5 if large_kernel else 3, 1 if full_width else 2
    expected = [(8 // divisor, 4, 1, kernel)] * kept + [(6 // divisor, 6, 2, kernel), (4, 6, 1, 5)]
    assert [block.block for block in network.blocks] == expected
    weights = [weight for name, weight in network.named_parameters() if weight.ndim > 1 and "head" not in name]
    assert supernet.cost() == network.cost() == sum(weight.numel() for weight in weights)
    for training in (False, True):
        outputs = [one.train(training)(inputs).logits for one in (network, supernet)]
        torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)


def test_a_network_whose_every_block_is_dropped_exports():
    supernet, inputs = built(blocks=BLOCKS[:1]).eval(), torch.randn(2, *SHAPE)
    decide(supernet.blocks[0], 1, 0, 1)
    assert supernet.chosen_blocks() == []
    torch.testing.assert_close(ordinary(supernet)(inputs).logits, supernet(inputs).logits)


def test_searches_that_cannot_work_are_reported(warnings_logged):
    for block in (dict(expansion=7, width=4), dict(expansion=8, width=4, kernel=3)):
        with pytest.raises(ConfigError, match=r"model\.blocks\.0: must leave a choice"):
            built(blocks=[block])
    with pytest.raises(ConfigError, match=r"model\.blocks"):
        built(blocks=[dict(expansion=8, width=4, strides=2)])
    with pytest.raises(ConfigError, match="searches a Supernet"):
        ready_trainer("SinglePathSearch", built("BottleneckNet"))
    with pytest.raises(ConfigError, match=rf"target: the smallest candidate has {FIXED + 57} weights"):
        ready_trainer(dict(type="SinglePathSearch", target=FIXED + 56), built())
    ready_trainer("SinglePathSearch", built(), total_steps=30)
    assert "before the penalty starts, at step 30" in warnings_logged()


# The penalty starts at step 8, and the thresholds move fast enough to close gates by step 20.
SHORT = "train total_steps 20|train eval_step 20|train trainer delay_epochs 0.2|train trainer terms [Signals]"
SHORT += "|scheduler num_warmup_steps 0|optimizer lr_multipliers thresholds 100|log interval 4|seed 1"
SHORT += "|train trainer target 15000"


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    return train(CONFIG, tmp_path_factory.mktemp("search"), overrides=SHORT)


def test_a_search_shrinks_the_network_and_shows_its_decisions_in_tensorboard(search):
    events = EventAccumulator(str(search.out)).Reload()
    costs = [event.value for event in events.Scalars("train/cost")]
    assert costs[0] > 15_000 >= costs[-1] == search.metrics["cost"]
    assert [event.value > 0 for event in events.Scalars("train/penalty")][:3] == [False, False, True]
    decisions = [
        [event.value for event in events.Scalars(f"train/block{number:02}/{name}")]
        for number in range(4)
        for name in ("large_kernel", "kept", "full_width")
    ]
    assert all(values[0] == 1 for values in decisions)
    assert any(values[-1] == 0 for values in decisions)
    log = (search.out / "train.log").read_text()
    assert "penalty" in log
    assert "block00" not in log


def test_a_search_resumes_exactly_in_each_phase(search, tmp_path, monkeypatch):
    for step in (3, 11, 17):
        monkeypatch.setenv("SIGNAL", f"SIGTERM {step} 0")
        with pytest.raises(Interrupted):
            train(CONFIG, tmp_path, resume=True, overrides=SHORT)
    train(CONFIG, tmp_path, resume=True, overrides=SHORT)
    whole, resumed = read_checkpoint(search.checkpoint), read_checkpoint(tmp_path)
    for part in ("step", "networks", "optimizer"):
        assert first_difference(whole[part], resumed[part], part) is None


def search_as_a_rank(out):
    return train(CONFIG, out, overrides=f"{SHORT}|train total_steps 10").metrics


def test_two_processes_search_together(tmp_path):
    with Ranks(2, search_as_a_rank, tmp_path) as ranks:
        first, second = ranks.results()
    assert (first["step"], first["cost"], first["top1"]) == (10, second["cost"], second["top1"])
    assert evaluate(tmp_path, CONFIG)["cost"] == first["cost"]


def test_the_export_scores_as_its_search_did_and_trains_further(search, tmp_path):
    export_network(search.out, tmp_path)
    config, weights = tmp_path / "config.py", tmp_path / "weights.pth"
    for figures in (evaluate(search.checkpoint, CONFIG), evaluate(weights, config)):
        assert [figures[name] for name in ("top1", "cost")] == [search.metrics[name] for name in ("top1", "cost")]

    further = train(config, tmp_path / "further", overrides="train total_steps 2|optimizer lr 1e-4")
    assert further.metrics["cost"] == search.metrics["cost"]
    before, after = (
        one["stem.conv.weight"] for one in (torch.load(weights), read_checkpoint(further.out)["state_dict"])
    )
    assert 0 < (after - before).abs().max() < 0.01

    with pytest.raises(CheckpointError, match=r"holds only weights.*--cfg"):
        evaluate(weights)
    with pytest.raises(CheckpointError, match="do not fit the config's model"):
        evaluate(weights, CONFIG)
    with pytest.raises(RunFolderError, match="exists already"):
        export_network(search.checkpoint, tmp_path)
    with pytest.raises(CheckpointError, match="trained a Supernet"):
        export_network(further.out, tmp_path / "again")


def test_the_omniglot_config_builds_and_its_target_lies_within_reach():
    cfg = ssl_toolbox.load_config(EXAMPLE / "omniglot.py")
    supernet = build_model(cfg["model"], num_classes=964, input_shape=(1, 28, 28))
    assert supernet(torch.zeros(2, 1, 28, 28)).features.shape == (2, 64)
    assert supernet.least_cost() < cfg["train"]["trainer"]["target"] < supernet.cost()


def test_the_example_imports_only_the_public_api():
    imported = set()
    for node in (node for file in EXAMPLE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {origin + alias.name for alias in node.names}
    ours = {name for name in imported if name.startswith("ssl_toolbox")}
    assert ours
    assert ours <= {f"ssl_toolbox.{name}" for name in ssl_toolbox.__all__}
