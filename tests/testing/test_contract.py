"""Every registered trainer keeps the contract, and the contract test catches those that do not."""

import pytest
from plugins import faulty  # noqa: F401

from ssl_toolbox import TRAINERS, train
from ssl_toolbox.testing import check_trainer, contract_config

OURS = sorted(name for name, trainer in TRAINERS.entries().items() if trainer.__module__.startswith("ssl_toolbox."))

VARIANTS = {
    "coteaching-plus-replay": dict(type="CoTeaching", noise_rate=0.1, candidates="disagree", accumulate="replay"),
    "coteaching-gradients": dict(
        type="CoTeaching", candidates="disagree_or_wrong", accumulate="gradients", mutual_weight=0.5, share_trunk=True
    ),
    "long-tail-parts": dict(type="FlexMatch", terms=["DebiasPL", dict(type="DARP", interval=3), "CoSSL"]),
    "always-sampling": dict(type="ImportanceSampling", threshold=0),
    "fixmatch-with-parts": dict(
        type="FixMatch", DA={"da_len": 4}, reweight="GHM", sampler="imp", terms=["triplet"], perturb={"mode": "gg"}
    ),
}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return str(train(contract_config("Classifier"), tmp_path_factory.mktemp("teacher")).checkpoint)


@pytest.mark.parametrize("name", OURS)
def test_a_trainer_keeps_the_contract(name, request):
    check_trainer(dict(type=name, teacher=request.getfixturevalue("teacher")) if name == "KD" else name)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_keeps_the_contract(name):
    # Waiting for a whole batch of disagreements takes many passes a step, so these learn for fewer steps.
    check_trainer(VARIANTS[name], "train total_steps 40")


@pytest.mark.parametrize(
    ("flaw", "check", "message"),
    [
        ("unlearns", "learns", "does not learn"),
        ("unused parameter", "gradients", "trainer.spare never got a gradient"),
        ("overflows", "precision", "not finite"),
        ("dead under autocast", "precision", "never got a gradient in bf16"),
        ("state outside buffers", "resume", "resumed at step 2"),
        ("local state", "ranks", "trainer.mean_label differs between ranks"),
        ("empty mean", "empty_selection", "not finite"),
    ],
)
def test_a_flaw_is_caught(flaw, check, message):
    with pytest.raises(AssertionError, match=message):
        check_trainer(dict(type="Flawed", flaw=flaw), checks=[check])


@pytest.mark.parametrize(("what", "start"), [("mean", 0), ("mean", 100), ("number", 0), ("queue", 0), ("unsaved", 0)])
def test_state_that_only_confident_samples_touch_is_named(what, start):
    with pytest.raises(AssertionError, match=rf"trainer\.{what}.* changed without being saved"):
        check_trainer(dict(type="Forgets", what=what, start=start), checks=["resume"])


def test_what_each_step_overwrites_is_no_state():
    check_trainer(dict(type="Forgets", what="nothing"), checks=["resume"])


def test_drawing_from_the_global_generators_still_resumes_exactly():
    check_trainer(dict(type="Flawed", flaw="global generators"), checks=["resume"])
