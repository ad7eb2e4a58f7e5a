import copy
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.goldens import semicls_cases

from ssl_toolbox import MODELS, ConfigError, build_trainer, load_config, save_config
from ssl_toolbox.core.config.files import config_text, shipped_configs
from ssl_toolbox.core.config.overrides import apply_overrides

BASE = {
    "seed": 0,
    "ema": {"use": True},
    "train": {"trainer": {"T": 1.0}},
    "data": {"root": "a", "mean": (1, 2), "vpipeline": [{"type": "Resize", "size": 8}]},
}


def leaves(node, path=()):
    if isinstance(node, dict):
        return {found: leaf for key, child in node.items() for found, leaf in leaves(child, (*path, key)).items()}
    return {path: (type(node).__name__, repr(node))}


def overridden(text):
    cfg = copy.deepcopy(BASE)
    apply_overrides(cfg, text)
    return cfg


@pytest.mark.parametrize("case", semicls_cases("overwrite"))
def test_overrides_match_semicls(case):
    cfg = copy.deepcopy(case["inputs"]["config"])
    apply_overrides(cfg, case["inputs"]["string"])
    changed = dict(leaves(cfg).items() - leaves(case["inputs"]["config"]).items())
    assert changed == {tuple(one["path"]): (one["type"], one["repr"]) for one in case["expected"]["changes"]}


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        ("ema use False", "ema use", False),
        ("ema use false", "ema use", False),
        ("seed None", "seed", None),
        (" seed  1 | ema use 0 |", "seed", 1),
        ("data root [1, 2]", "data root", [1, 2]),
        ("data root [cat,dog]", "data root", ["cat", "dog"]),
        ("data root my  dir", "data root", "my  dir"),
        ("data test /my photos/test", "data test", "/my photos/test"),
        ("data root '007'", "data root", "007"),
        ("data root 'a|b'|seed 1", "data root", "a|b"),
        ("data root bob's|data test ann's", "data root", "bob's"),
        (r"data root C:\new\table", "data root", r"C:\new\table"),
        ("data vpipeline 0 size 4", "data vpipeline", [{"type": "Resize", "size": 4}]),
        ("data mean -1 5", "data mean", [1, 5]),
        ("train trainer DA use True", "train trainer DA", {"use": True}),
        ("train trainer dict(type='KD', T=2)", "train trainer", {"type": "KD", "T": 2}),
        ("train trainer {'type': 'KD'}", "train trainer", {"type": "KD"}),
    ],
)
def test_overrides_that_semicls_misreads(text, path, expected):
    value = overridden(text)
    for key in path.split():
        value = value[key]
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed", "keys and then a value"),
        ("seed=3", "keys and then a value"),
        ("train.total_steps 3", "keys and then a value"),
        ("train total_steps", "gives it no value|should be a dict"),
        ("trian total_steps 3", "Did you mean 'train'"),
        ("sed 3", "Did you mean 'seed'"),
        ("total_steps 3", "Did you mean 'train total_steps'"),
        ("train total_step 3", "train.total_step: .*Did you mean 'total_steps'"),
        ("train total_steps many", "train.total_steps: got 'many'"),
        ("train total_steps 0", "greater than 0"),
        ("train total_steps True", "should be a number"),
        ("data vpipeline 0 size 64", "no list 'data vpipeline'"),
        ("ema decay 1.5", "ema.decay: got 1.5"),
        ("amp dtype fp8", "'auto', 'bf16' or 'fp16'"),
        ("model widths 7 3", "is a list of 2"),
        ("model widths [1,", "brackets and quotes"),
        ("model widths [__import__('os')]", "brackets and quotes"),
    ],
)
def test_bad_overrides_name_the_key_and_the_remedy(text, message):
    with pytest.raises(ConfigError, match=message):
        load_config("quickstart", text)


LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("ab |/=.é"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("xyz", min_size=1), inner, max_size=2),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None)
@given(LITERALS)
def test_any_literal_survives_an_override(value):
    cfg = overridden(f"data root {value!r}|seed 5")
    assert (cfg["data"]["root"], cfg["seed"]) == (value, 5)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"| '\"[](){},:=-01", "data ", "vpipeline ", "mean ", "seed ", "dict(", "\0"])))
def test_any_text_applies_or_is_refused_cleanly(pieces):
    cfg = copy.deepcopy(BASE)
    try:
        paths = apply_overrides(cfg, "".join(pieces))
    except ConfigError:
        return
    assert all(cfg[key] == BASE[key] for key in BASE.keys() - {path[0] for path in paths})


def test_a_variable_of_the_file_cannot_be_overridden(tmp_path):
    (tmp_path / "a.py").write_text("steps = 5\ntrain = dict(total_steps=steps)")
    with pytest.raises(ConfigError, match="evaluated already"):
        load_config(tmp_path / "a.py", "steps 7")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.py", "optimiser = dict(lr=1)\ncifar10_mean = 3", "^optimiser: nothing reads .* Did you mean 'optimizer'"),
        ("a.py", "_base_ = 'quickstart'\noptimiser = dict(lr=1)", "Did you mean 'optimizer'"),
        ("a.py", "_base_ = 'quickstart'\ntotal_steps = 100", "Did you mean 'train total_steps'"),
        ("a.py", "lr = 0.1\noptimizer = dict(lr=0.1)", "^lr: "),
        ("a.py", "optim_wrapper = dict(type='OptimWrapper')", "^optim_wrapper: "),
        ("a.py", "_base_ = 'base.py'\nepochs = 9", "^epochs: "),
        ("a.py", "Seed = 3", "Did you mean 'seed'"),
        (
            "a.yaml",
            "algorithm: fixmatch\nnum_train_iter: 1048576\namp: False\nseed: 0",
            "^algorithm: .* num_train_iter",
        ),
        ("a.json", '{"solver": {"base_lr": 1}}', "^solver: "),
    ],
)
def test_a_setting_that_nothing_reads_is_refused(tmp_path, name, text, message):
    (tmp_path / "base.py").write_text("epochs = 3\ntrain = dict(total_steps=100 * epochs)")
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / name)


@pytest.mark.parametrize("base", [dict, lambda: load_config("quickstart")])
def test_a_misspelt_section_of_a_dict_is_refused(base):
    with pytest.raises(ConfigError, match="Did you mean 'scheduler'"):
        load_config(base() | dict(schedular=dict(type="linear")))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "epochs = 3\ncifar10_mean = 3\ntrain = dict(total_steps=100 * epochs)"),
        ("a.py", "_base_ = 'base.py'\ntrain = dict(total_steps=_base_.steps)"),
        ("a.yaml", "steps: &n 300\nauthor: me\ntrain: {total_steps: *n}"),
    ],
)
def test_variables_that_are_used_or_are_no_settings_stay(tmp_path, name, text):
    (tmp_path / "base.py").write_text("steps = 300")
    (tmp_path / name).write_text(text)
    save_config(cfg := load_config(tmp_path / name), tmp_path / "resolved.py")
    assert (
        load_config(cfg)["train"]["total_steps"] == load_config(tmp_path / "resolved.py")["train"]["total_steps"] == 300
    )


def test_a_config_may_import_start_with_a_bom_and_inherit_a_shipped_one(tmp_path):
    text = "_base_ = 'quickstart'\r\nimport math\r\noptimizer = dict(lr=math.pi)\r\n"
    (tmp_path / "my.config.py").write_text(text, encoding="utf-8-sig")
    cfg = load_config(tmp_path / "my.config.py")
    assert (cfg["optimizer"]["lr"], cfg["data"]["num_labeled"]) == (math.pi, 40)


def test_yaml_exponents_are_numbers(tmp_path):
    (tmp_path / "a.yaml").write_text("train:\n  clip_grad_norm: 1e-3\n")
    assert load_config(tmp_path / "a.yaml")["train"]["clip_grad_norm"] == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1\nx = undefined", r"a\.py, line 2: NameError"),
        ("seed = 1\nx = (", r"a\.py.*line 2"),
        ("_base_ = 'quickstrat'", "Did you mean the shipped config 'quickstart'"),
        ("custom_imports = dict(imports=['absent_plugin'])", "cannot import 'absent_plugin'"),
    ],
)
def test_a_broken_config_names_the_place(tmp_path, text, message):
    (tmp_path / "a.py").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "a.py")


@pytest.mark.parametrize("name", [name for name in shipped_configs() if not name.startswith("_")])
def test_a_resolved_config_reads_back_the_same(name, tmp_path):
    cfg = load_config(name) | {"limit": [math.inf]}
    (tmp_path / "again.py").write_text(config_text(cfg))
    assert cfg.items() <= load_config(tmp_path / "again.py").items()


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        (dict(type="Fixmatch"), "train.trainer.type: .*Did you mean 'FixMatch'"),
        (dict(type="FixMatch", treshold=0.5), "train.trainer.treshold: .*Did you mean 'threshold'"),
        (dict(type="FixMatch", threshold=95), "train.trainer.threshold: got 95"),
        (dict(type="FixMatch", DA=dict(len=3)), "train.trainer.DA.len: .*'da_len'"),
        (dict(type="FixMatch", loss_x=dict(type="cross_entropy", smoothing=1)), "train.trainer.loss_x.smoothing"),
    ],
)
def test_a_bad_part_names_its_key(cfg, message):
    with pytest.raises(ConfigError, match=message):
        build_trainer(cfg)


def test_a_dotted_type_is_never_imported():
    with pytest.raises(ConfigError, match="no model is called"):
        MODELS.build(dict(type="os.getcwd"))
