import csv
import math

import numpy as np
import pytest
from PIL import Image
from support.harness import tiny

from ssl_toolbox import ConfigError, RunFolderError, find_lr
from ssl_toolbox.cli import main
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.experiments.lr_finder import smooth, suggest_rate

PLAIN = dict(data=dict(type="Digits", batch_size=32, labeled_pipelines=[[]]), model=dict(type="mlp", hidden=[32]))


def test_smoothing_is_a_bias_corrected_average_that_passes_over_nan():
    expected = [2, math.nan, (0.98 * 0.02 * 2 + 0.02 * 1) / (1 - 0.98**2)]
    assert smooth([2, math.nan, 1]) == pytest.approx(expected, nan_ok=True)


def test_the_suggestion_is_a_tenth_of_the_lowest_point_away_from_the_ends(warnings_logged):
    rates = np.geomspace(1e-5, 100, 71).tolist()
    valley = [1 + abs(math.log10(rate / 0.1)) for rate in rates]
    valley[3] = valley[-2] = 0
    assert suggest_rate(rates, valley) == 0.01
    assert not warnings_logged()
    assert suggest_rate(rates, rates) is None
    assert suggest_rate(rates, [math.nan] * 71) is None
    assert "never fell" in warnings_logged()
    assert suggest_rate(rates, rates[::-1]) == 3.2
    assert "still falling" in warnings_logged()


def test_any_trainer_is_swept_with_its_multipliers_and_without_its_schedule(tmp_path, monkeypatch):
    used, update = [], Learner.update

    def watched(learner):
        used.append([group["lr"] for group in learner.optimizer.param_groups])
        update(learner)

    monkeypatch.setattr(Learner, "update", watched)
    cfg = tiny(optimizer=dict(lr_multipliers={"head.weight": 0.5}), scheduler=dict(num_warmup_steps=5))
    sweep = find_lr(cfg, tmp_path, start=2**-19, end=1, steps=20)
    np.testing.assert_allclose(used, [[2.0**power, 2.0**power, 2.0 ** (power - 1)] for power in range(-19, 1)])
    assert sweep.rates == [rates[0] for rates in used]


def test_the_command_writes_a_curve_that_ends_where_training_breaks_down(tmp_path, capsys):
    (tmp_path / "cfg.py").write_text(config_text(PLAIN))
    assert main(["find-lr", "--cfg", str(tmp_path / "cfg.py"), "--out", str(tmp_path), "--end", "1e5"]) == 0
    assert 0.003 < float(capsys.readouterr().out) < 0.3
    rows = list(csv.DictReader((tmp_path / "lr_finder.csv").open()))
    assert 100 < len(rows) < 200
    assert (float(rows[0]["lr"]), float(rows[0]["loss"])) == (1e-5, pytest.approx(math.log(10), abs=0.2))
    assert Image.open(tmp_path / "lr_finder.png").format == "PNG"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(start=1, end=0.1), "^--start"),
        (dict(start=0), "^--start"),
        (dict(steps=5), "^--steps"),
        (dict(overrides="optimizer lr 0"), r"^optimizer\.lr"),
    ],
)
def test_mistakes_are_named(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=message):
        find_lr(PLAIN, tmp_path, **keys)


def test_another_table_is_not_overwritten(tmp_path):
    (tmp_path / "lr_finder.csv").write_text("my notes")
    with pytest.raises(RunFolderError, match="not written by this command"):
        find_lr(PLAIN, tmp_path)
