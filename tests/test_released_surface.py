"""What the released user docs show keeps working. `docs/reference.md` and its test hold the registered parts.

At a release, add what its docs newly show. Any other name may change.
"""

import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import ssl_toolbox
from ssl_toolbox.cli import main
from ssl_toolbox.core.config.arguments import signature_of
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.data.dataset import DataSettings

EXPORTED = """
    train evaluate compare find_lr dump count cache_teacher fit try_backbones review audit export_data distill
    load predict export enroll unenroll identify read_bank pack Predictor Identifier FeatureClassifier
    load_config save_config atomic_write UserError TrainingError Interrupted Positive Probability Spec
    DATASETS NOISES SAMPLERS TRANSFORMS MODELS HEADS LOSSES REWEIGHTERS TERMS TRAINERS OPTIMIZERS SCHEDULERS EVALUATORS
    LOGGERS Trainer Needs Batch Output Step RunInfo Network Source Samples Sampler BatchTransform NormSoftmax Reweighter
    Term Schedule Evaluator Logger Sharded own_rows gather_with_gradient frozen_statistics FixMatch CoTeaching
    build_dataset build_model build_optimizer build_scheduler build_trainer"""
MEMBERS = {
    "compat": "Trainer.get_pseudo_acc register_trainer builder.build SoftSupConLoss",
    "losses.contrastive": "SoftSupConLoss",
    "testing": "check_trainer host_traffic_of_a_step",
    "MODELS": "register_module build get",
    "Trainer": "needs compute_loss supervised_loss score reduce add_terms setup refresh refresh_interval "
    "unlabeled_share networks reported",
    "Term": "needs setup reported_network",
    "Batch": "views labels indices extras",
    "Output": "logits features projection maps network rivals columns_of",
    "Step": "index total progress ramp generator ema data_val gather observe log feedback outputs_u",
    "Network": "embed joint with_new_head",
    "NormSoftmax": "target_cosine",
    "Sharded": "shards",
    "Sampler": "draw lag signal update stateful",
    "BatchTransform": "output_size",
    "Schedule": "factor",
    "Evaluator": "collect compute main_metric plots",
    "Logger": "scalars histogram plot close",
    "Predictor": "probabilities unknown_scores",
    "FitResult": "correct predict findings metrics",
    "FaceBank": "false_accepts",
    "FeatureClassifier": "fit predict_proba estimate label_issues unknown_scores to_label consensus annotators",
}
PARAMETERS = {
    "train": "cfg out seed resume overrides on_evaluation",
    "load": "cfg",
    "predict": "distributed",
    "fit": "multi_label",
    "FeatureClassifier.fit": "votes",
    "compat.register_trainer": "unlabeled_views",
    "Network.forward": "labels",
    "Network.joint": "views labels",
    "Step.observe": "batch labels mask name",
    "Trainer.compute_loss": "data_x data_u model step",
}
FLAGS = {
    "train": "cfg out seed resume pretrained fp16 use_BN no-progress gpu-id other-args",
    "test": "checkpoint cfg out gpu-id other-args",
    "compare": "out seeds other-args grid shard metrics",
    "find-lr": "cfg out start end steps seed pretrained other-args",
    "dump": "out split dtype cfg other-args",
    "count": "cfg checkpoint input-shape num-classes other-args json",
    "cache-teacher": "cfg out other-args",
    "list": "cfg markdown",
    "fit": "out test unlabeled finetune classes multi-label root try-backbones other-args corrections backbone "
    "image-size seed",
    "review": "port no-browser",
    "audit": "out method fill cfg other-args corrections backbone image-size seed",
    "export-data": "out layout copy include",
    "distill": "student out minutes image-size test seed other-args",
    "predict": "cfg out top abstain min-confidence",
    "export": "cfg out int8 images max-changed",
    "enroll": "out threshold far strangers flip no-flip cfg",
    "identify": "out threshold checkpoint cfg",
    "unenroll": "",
    "pack": "out root nested align size lossless",
}
CONFIG_KEYS = {
    "": "seed pretrained abs_norm_scales",
    "train": "trainer total_steps eval_step accumulate clip_grad_norm early_stopping device sync_bn deterministic tf32 "
    "compile bn_momentum init_head_from_means",
    "ema": "use decay warmup pseudo_with_ema",
    "swa": "use start interval mode bn_batches",
    "amp": "use dtype opt_level",
    "log": "interval progress tensorboard loggers",
    "ckpt": "interval minutes keep",
    "evaluation": "evaluator val test network eval_both at_start report",
    "data": "batch_size global_batch_size mu eval_batch_size num_workers corrections rename_classes noise val_size "
    "imbalance long_tail unknown_classes num_labeled expand_labels cache_features feature_precision squash_beyond "
    "pixel_range num_classes labeled_pipelines unlabeled_pipelines eval_pipeline lpipelines upipelinse vpipeline",
}


def test_a_star_import_gives_every_name():
    exec("from ssl_toolbox import *", names := {})
    assert set(EXPORTED.split()) <= names.keys()
    assert callable(names["review"])


@pytest.mark.parametrize("owner", MEMBERS)
def test_members(owner):
    for member in MEMBERS[owner].split():
        path, _, name = f"ssl_toolbox.{owner}.{member}".rpartition(".")
        found = pkgutil.resolve_name(path)
        fields = [field for base in getattr(found, "__mro__", ()) for field in inspect.get_annotations(base)]
        assert hasattr(found, name) or name in fields, member


@pytest.mark.parametrize("function", PARAMETERS)
def test_parameters(function):
    parameters = inspect.signature(pkgutil.resolve_name(f"ssl_toolbox.{function}")).parameters
    assert set(PARAMETERS[function].split()) <= parameters.keys()


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    assert set(FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", usage))


@pytest.mark.parametrize("section", CONFIG_KEYS)
def test_config_keys(section):
    settings = ({"": Settings, "data": DataSettings} | inspect.get_annotations(Settings))[section]
    assert set(CONFIG_KEYS[section].split()) <= {*signature_of(settings).parameters, *getattr(settings, "aliases", ())}


def test_shipped_configs_are_found_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ssl_toolbox.load_config("digits/flexmatch")["train"]["trainer"]["type"] == "FlexMatch"


@pytest.mark.parametrize("imported", ["ssl_toolbox", "ssl_toolbox.review.server"])
def test_the_review_package_can_be_called_as_the_command(imported, tmp_path):
    program = f"import {imported}; ssl_toolbox.review('.', port=-1)"
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "UserError: there is no port -1" in ended.stderr
