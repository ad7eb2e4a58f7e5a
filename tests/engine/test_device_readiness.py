"""What a GPU needs and a CPU can check: no host traffic within a step, and few compilations."""

from contextlib import closing

import pytest
import torch
from support.harness import tiny
from torch._dynamo.testing import CompileCounter

from ssl_toolbox import TRAINERS, ConfigError, Network, build_model, evaluate, load_config, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.compilation import compile_trunks
from ssl_toolbox.engine.hardware.kernels import configured_kernels
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.testing import HostTraffic, Ranks, contract_config, host_traffic_of_a_step

OURS = sorted(name for name, trainer in TRAINERS.entries().items() if trainer.__module__.startswith("ssl_toolbox."))
VALUES = torch.arange(4.0)


@pytest.mark.parametrize(
    "action",
    [
        lambda: VALUES.sum().item(),
        lambda: bool(VALUES.any()),
        lambda: VALUES.nanmedian(),
        lambda: VALUES[VALUES > 1],
        lambda: VALUES[VALUES.argmax()],
        lambda: VALUES[None][:, [0, 2]],
        lambda: torch.where(VALUES > 1),
        lambda: VALUES.long().bincount(),
        lambda: torch.nn.functional.one_hot(VALUES.long()),
        lambda: torch.zeros(3),
        lambda: torch.tensor([1.0], device=VALUES.device),
        lambda: VALUES.new_tensor([1.0]),
    ],
)
def test_host_traffic_is_found_where_it_happens(action):
    with HostTraffic() as traffic:
        action()
    assert [place.split(":")[0] for place in traffic.found] == ["test_device_readiness.py"]


@pytest.mark.parametrize("name", [name for name in OURS if name != "ImportanceSampling"])
def test_a_step_leaves_the_host_out(name, tmp_path):
    trainer = dict(type=name)
    if name == "KD":
        trainer["teacher"] = str(train(contract_config("Classifier", "train total_steps 1"), tmp_path).checkpoint)
    assert not " ".join(host_traffic_of_a_step(contract_config(trainer)))


def test_composed_parts_leave_the_host_out():
    parts = dict(DA={"da_len": 4}, reweight="GHM", terms=["triplet", "VAT"], perturb={"mode": "gg"}, curriculum=0.7)
    cfg = contract_config(dict(type="FixMatch", **parts), "train clip_grad_norm 1|model head ArcFace|amp dtype bf16")
    assert not " ".join(host_traffic_of_a_step(cfg))


@pytest.mark.parametrize("trainer", [dict(type="FixMatch", skip_rejected=True), dict(type="ImportanceSampling")])
def test_a_trainer_that_decides_how_much_to_compute_reads_one_value(trainer):
    (read,) = host_traffic_of_a_step(contract_config(trainer))
    assert read.endswith("reads a value")


@pytest.fixture
def counter():
    torch.compiler.reset()
    yield CompileCounter()
    torch.compiler.reset()


@pytest.mark.parametrize("model", [dict(type="wideresnet", depth=10), dict(type="small_cnn")])
def test_a_trunk_has_no_graph_break(model, counter):
    network = build_model(model, num_classes=3)
    compile_trunks(network, dict(backend=counter, fullgraph=True))
    network(torch.randn(2, 3, 32, 32))
    assert counter.frame_count == 1


def weights_after_run(compile):
    trainer = dict(type="FixMatch", threshold=0.15, skip_rejected=True, curriculum=0.0)
    cfg = tiny(data=dict(mu=4), train=dict(total_steps=16, trainer=trainer, compile=compile))
    learner = Learner(Experiment(load_config(cfg), torch.device("cpu")))
    with closing(learner.experiment):
        while learner.step < 16:
            learner.update()
        learner.experiment.evaluation.evaluate(learner.networks()["model"], "test")
    return {**learner.experiment.model.state_dict(), "ema": learner.ema.module.state_dict()}


def test_eight_batch_sizes_take_at_most_four_compilations_and_give_the_same_weights(counter):
    torch.testing.assert_close(
        weights_after_run(dict(backend=lambda *graph: counter(*graph))), weights_after_run(False)
    )
    assert 2 <= counter.frame_count <= 4


def test_compiled_ranks_agree():
    with Ranks(2, weights_after_run, dict(backend="eager")) as ranks:
        torch.testing.assert_close(*ranks.results(), rtol=0, atol=0)


def test_a_compiled_run_stores_plain_names(tmp_path, counter):
    stored = read_checkpoint(train(tiny(train=dict(total_steps=1, compile=dict(backend="eager"))), tmp_path).out)
    assert stored["state_dict"].keys() == build_model(tiny()["model"], num_classes=10, in_channel=1).state_dict().keys()


def broken_backend(graph, inputs):
    raise OSError("no C++ compiler")


@pytest.mark.parametrize(
    ("options", "message"),
    [(dict(backend=broken_backend), r"no C\+\+ compiler"), (dict(backend="nope"), "nope"), (dict(mod="x"), "'mode'")],
)
def test_a_failure_to_compile_is_one_message(options, message, counter):
    with pytest.raises(ConfigError, match=f"train.compile.*{message}"):
        weights_after_run(options)


def tf32_switches():
    return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_holds_for_a_run_and_its_later_evaluation_alone(tf32, tmp_path, monkeypatch):
    before, during, forward = tf32_switches(), set(), Network.joint
    monkeypatch.setattr(Network, "joint", lambda *arguments: (during.add(tf32_switches()), forward(*arguments))[1])
    evaluate(train(tiny(train=dict(total_steps=1, tf32=tf32)), tmp_path).checkpoint)
    assert (during, tf32_switches()) == ({(tf32, tf32)}, before)


def test_blocks_that_end_out_of_order_leave_the_switches_as_they_were():
    before = tf32_switches(), torch.are_deterministic_algorithms_enabled()
    first, second = (configured_kernels(dict(tf32=True, deterministic=True)) for _ in range(2))
    first.__enter__()
    second.__enter__()  # as another thread's prediction would
    first.__exit__(None, None, None)
    assert (tf32_switches(), torch.are_deterministic_algorithms_enabled()) == ((True, True), True)
    second.__exit__(None, None, None)
    assert (tf32_switches(), torch.are_deterministic_algorithms_enabled()) == before


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch has no such switches")
def test_a_caller_may_have_set_tf32_with_torchs_newer_switches():
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before = matmul.fp32_precision, conv.fp32_precision
    matmul.fp32_precision, conv.fp32_precision = "tf32", "ieee"
    try:
        with configured_kernels(dict(tf32=False, deterministic=False)):
            assert tf32_switches() == (False, False)
        assert (matmul.fp32_precision, conv.fp32_precision) == ("tf32", "ieee")
    finally:
        matmul.fp32_precision, conv.fp32_precision = before
