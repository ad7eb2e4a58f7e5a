"""No built-in trainer ignores its unlabelled data, or any key of its own.

A new trainer or key is covered as soon as it is registered. The tables hold only what its signature cannot tell.
"""

import functools
import inspect
import re
import typing
from contextlib import closing

import pytest
import torch
from support.paths import DOCS

from ssl_toolbox import TRAINERS, Trainer, load_config, train
from ssl_toolbox.core.config.arguments import signature_of
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.trainers import build_trainer

OURS = {name: one for name, one in sorted(TRAINERS.entries().items()) if one.__module__.startswith("ssl_toolbox.")}

# In each table an entry is named "key", "Trainer" or "Trainer.key".
INERT = ["CoMatch.pseudo_with_ema", "CoMatchCCSSL.pseudo_with_ema", "contrast_with_threshold"]
FILES = ["KD.teacher", "KD.cache"]
REFUSED = [f"{name}.skip_rejected" for name in ("AdaMatch", "FixMatchCCSSL", "IOMatch", "SimMatch", "SoftMatch")]
REFUSED += ["IOMatch.pseudo_with_ema"]
NEEDS_A_PROBE = ["Propagation.solve", "Propagation.layer_weights"]  # which the tests of fit give it

# Values to try where none follows from the default and the annotation.
VALUES = {
    "DOPMining.negatives": [False],
    "loss_u": ["gce"],
    "DA": [dict(da_len=2)],
    "noise_rate": [0.2, "auto"],
    "GHM.max_ratio": [1.5],
    "GHM.bin_width": [0.05],
    "Dash.gamma": [2.0],
    "VAT.xi": [1.0],
    "contrast_with_threshold": [0.5],
}

# The trainer's keys under which a key matters in so short a run.
WHEN = {
    **{name: dict(threshold=0.3) for name in ("FixMatch", "FixMatchCCSSL", "PseudoLabel", "SimMatch", "UDA")},
    "IOMatch": dict(threshold=0.2, open_threshold=0.45),
    "DeFixMatch": dict(threshold=0.3),
    "Dash": dict(warmup_steps=2, interval=2, C=1.0, gamma=1.1),
    "Dash.rho_min": dict(rho_min=2.5),
    "Dash.interval": dict(interval=1),
    "ProMix": dict(threshold=0.2, relabel_from=0.8, momentum=0.5, lambda_u=1.0, rho=0.3),
    "ReMixMatch": dict(ramp=0.8),
    "SOP": dict(init_std=0.1),
    **{name: dict(threshold=0.3, contrast_threshold=0.15, queue_batch=2) for name in ("CoMatch", "CoMatchCCSSL")},
    **{name: dict(noise_rate=0.4) for name in ("CoTeaching", "JoCoR")},
    "ImportanceSampling": dict(threshold=0.9, momentum=0.5),
    "DOPMining": dict(lag=0, images_per_identity=2, random_share=0.5),
    "FlexMatch": dict(threshold=0.5, threshold_warmup=False),
    "FreeMatch": dict(fairness_weight=0.05),
    "FreeMatch.clip_threshold": dict(use_quantile=True),
    "UDA.tsa_form": dict(tsa="linear"),
    "CoTeaching.plain_steps": dict(candidates="disagree"),
    "contrast_left_out": dict(contrast_with_thresh=0.3),
}

# The same for the rest of the run.
RUN = {
    "noise_rate": "data num_labeled 500",
    "FreeMatch.clip_threshold": "train total_steps 30|optimizer lr 0.5",
    "DOPMining.negatives": "model head dict(type=PartialFC, rate=0.5)|data batch_size 4|train total_steps 40",
    "ProMix.interval": "data num_labeled 500",
    "Propagation": "data noise dict(type=symmetric, rate=0.2)|data num_labeled 200|train total_steps 4",
}


def entries(table, name, key=None):
    return [table[entry] for entry in (name, key, f"{name}.{key}") if entry in table]


def own_keys(name):
    keys = [*signature_of(OURS[name]).parameters, *getattr(OURS[name], "ignored_keys", ())]
    return [
        key
        for key in dict.fromkeys(keys)
        if key not in signature_of(Trainer).parameters and f"{name}.{key}" not in FILES + REFUSED + NEEDS_A_PROBE
    ]


def leaves(annotation):
    """The types and literal values that an annotation allows."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return leaves(arguments[0])
    return [leaf for one in arguments for leaf in leaves(one)] if origin else [annotation]


def other_values(name, key, settings):
    if listed := entries(VALUES, name, key):
        return listed[-1]
    parameter = signature_of(OURS[name]).parameters[key]
    value, allowed = settings.get(key, parameter.default), leaves(parameter.annotation)
    if bool in allowed:
        return [not value]
    if float in allowed:
        return [value / 2 if value else 0.5]
    if int in allowed:
        return [max(1, value // 8) if value and value > 1 else 3]
    choices = [None if one is type(None) else one for one in allowed if one is type(None) or not inspect.isclass(one)]
    assert len(choices) > 1, f"Add a value for {name}.{key} to VALUES."
    return [choice for choice in choices if choice != value]


def config(trainer, overrides=""):
    normalize = dict(type="Normalize", mean=[0.3], std=[0.4])
    plain, shifted = [normalize], [dict(type="RandomCrop", size=8, padding=1), normalize]
    pipelines = dict(labeled_pipelines=[plain, shifted], unlabeled_pipelines=[plain, shifted, shifted])
    if trainer["type"] in ("DivideMix", "MeanTeacher", "MixMatch"):  # their views all come from the first pipeline
        pipelines = dict(labeled_pipelines=[shifted], unlabeled_pipelines=[shifted])
    projection = build_trainer(trainer, num_classes=10).all_needs().projection
    cfg = dict(
        seed=1,
        data=dict(type="Digits", num_labeled=40, batch_size=16, mu=2, **pipelines),
        model=dict(type="mlp", hidden=[32], batch_norm=True, proj=projection),
        optimizer=dict(type="SGD", lr=0.2, momentum=0.9),
        ema=dict(decay=0.9, warmup=True),
        train=dict(trainer=trainer, total_steps=8, eval_step=8, device="cpu"),
        log=dict(progress=False, tensorboard=False),
    )
    return load_config(cfg, overrides)


def trained(trainer, overrides="", before_pass=None):
    """The model's weights at the end of a run."""
    learner = Learner(Experiment(config(trainer, overrides), torch.device("cpu")))
    if before_pass:
        learner.objective.register_forward_pre_hook(before_pass)
    with closing(learner.experiment):
        while learner.step < learner.settings.total_steps:
            learner.update()
    weights = torch.nn.utils.parameters_to_vector(learner.experiment.model.parameters()).detach()
    assert weights.isfinite().all()
    return weights


@pytest.fixture(scope="module")
def settings_for(tmp_path_factory):
    @functools.cache
    def teacher():
        return str(train(config(dict(type="Classifier")), tmp_path_factory.mktemp("teacher")).checkpoint)

    def settings(name, key=None):
        keys = {one: value for entry in entries(WHEN, name, key) for one, value in entry.items()}
        return dict(type=name, **keys) | (dict(teacher=teacher()) if name == "KD" else {})

    return settings


@pytest.fixture(scope="module")
def baseline():
    """`trained`, once for each distinct run."""
    known = {}

    def weights(*run):
        if repr(run) not in known:
            known[repr(run)] = trained(*run)
        return known[repr(run)]

    return weights


@pytest.mark.parametrize("name", OURS)
def test_a_run_repeats_exactly_so_any_difference_is_a_keys(name, settings_for, baseline):
    run = settings_for(name), "|".join(entries(RUN, name))
    assert trained(*run).equal(baseline(*run))


@pytest.mark.parametrize(("name", "key"), [(name, key) for name in OURS for key in own_keys(name)])
def test_a_key_changes_the_weights_unless_documented_as_inert(name, key, settings_for, baseline):
    settings, overrides = settings_for(name, key), "|".join(entries(RUN, name, key))
    warm = [dict(teacher=settings_for("KD")["teacher"])] if key == "warm_start" else None
    values = warm or other_values(name, key, settings)
    assert values
    for value in values:
        change = (trained(settings | {key: value}, overrides) - baseline(settings, overrides)).abs().max()
        if key in INERT or f"{name}.{key}" in INERT:
            assert change == 0
            paragraphs = [text for page in DOCS.glob("*.md") for text in page.read_text().split("\n\n")]
            assert any(key in text and re.search(r"ignored|no\seffect", text) for text in paragraphs)
        else:
            assert change > 1e-5, f"{key}={value!r} changes nothing beyond rounding"


def asks_for_unlabeled_data(name):
    trainer = dict(type=name, teacher="unread") if name == "KD" else name
    return build_trainer(trainer, num_classes=10).all_needs().unlabeled_views


@pytest.mark.parametrize("name", [name for name in OURS if asks_for_unlabeled_data(name)])
def test_unlabeled_data_gives_a_gradient(name, settings_for):
    views = []

    def watch(_objective, arguments):
        views.extend(view.requires_grad_() for view in arguments[1].views)

    # Batch statistics would carry the labelled loss's gradient to the unlabelled images.
    trained(settings_for(name), "|".join([*entries(RUN, name), "model batch_norm False|train total_steps 16"]), watch)
    assert any(view.grad is not None and view.grad.abs().max() > 0 for view in views)
