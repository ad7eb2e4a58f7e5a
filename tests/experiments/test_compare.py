import csv
import json
import statistics

import pytest
from plugins import faulty  # noqa: F401
from support.harness import tiny

from ssl_toolbox import RunFolderError, compare
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.experiments.result_tables import Comparison, Row


@pytest.fixture
def configs(tmp_path):
    broken = dict(type="Classifier", terms=[dict(type="Explodes", steps=list(range(8)))])
    for name, trainer in {"plain": "Classifier", "fix_match": "FixMatch", "broken": broken}.items():
        (tmp_path / f"{name}.py").write_text(config_text(tiny(train=dict(trainer=trainer))))
    return [str(tmp_path / f"{name}.py") for name in ("plain", "fix_match", "broken")]


def test_shards_add_up_to_a_grid_on_identical_splits(configs, tmp_path):
    out, keywords = tmp_path / "out", dict(seeds=[1, 2], grid=[["data num_labeled 20", "data num_labeled 40"]])
    assert sum(len(row.runs) for row in compare(configs[:2], out, shard=(0, 3), **keywords).rows) == 3
    written = {path: path.stat().st_mtime_ns for path in out.glob("*/*/metrics.json")}
    compare(configs[:2], out, **keywords)
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())

    rows = list(csv.DictReader((out / "results.csv").open()))
    assert [row["finished"] for row in rows] == ["2"] * 4
    accuracies = [json.loads(path.read_text())["top1"] for path in out.glob("plain_data_num_labeled_20/*/metrics.json")]
    assert float(rows[0]["top1_mean"]) == pytest.approx(statistics.mean(accuracies))
    splits = {path.parent.name + path.name: read_checkpoint(path)["data"]["labeled"] for path in out.glob("*40/seed*")}
    assert len(splits) == 4
    assert len(set(splits.values())) == 2
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_run_is_shown_and_spares_the_others(configs, tmp_path, capsys):
    assert main(["compare", configs[2], configs[0], "--seeds", "1", "--out", str(tmp_path / "out")]) == 3
    shown = capsys.readouterr().out
    assert "| broken | - | - | 0 of 1, 1 failed |" in shown
    assert "- broken, seed 1: stopped at step 8" in shown
    assert (tmp_path / "out/plain/seed1/metrics.json").exists()


def test_results_of_another_config_are_not_passed_off(configs, tmp_path):
    compare(configs[:1], tmp_path / "out", seeds=[1])
    for checkpoint in tmp_path.glob("out/*/*/*.pth.tar"):
        checkpoint.unlink()
    with pytest.raises(RunFolderError, match=r"optimizer\.lr was 0\.03 and is now 0\.1"):
        compare(configs[:1], tmp_path / "out", seeds=[1], overrides="optimizer lr 0.1")


def test_a_file_is_refused_as_the_folder(configs):
    with pytest.raises(RunFolderError, match="Choose another --out"):
        compare(configs[:1], configs[1], seeds=[1])


def test_tables_give_the_mean_and_the_sample_deviation():
    runs = [{"main_metric": "top1", "top1": value, "seconds": 4} for value in (90, 92, 94)]
    comparison = Comparison([Row("a_b 5%", 3, runs, {})], [])
    assert "| a_b 5% | 92.0 ± 2.0 | 4 | 3 |" in comparison.markdown()
    assert r"a\_b 5\% & 92.0 $\pm$ 2.0 & 4 & 3 \\" in comparison.latex()
