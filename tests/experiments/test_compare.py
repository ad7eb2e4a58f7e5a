import csv
import json
import statistics

import pytest
from plugins import faulty  # noqa: F401
from support.harness import tiny

from ssl_toolbox import RunFolderError, UserError, compare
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


def row_of(name, values, metric="top1", **keys):
    runs = [{"main_metric": metric, metric: value, "seed": seed} for seed, value in values.items()]
    return Row(name, 3, runs, {}, **keys)


def test_a_table_of_methods_by_settings_marks_the_best_and_pairs_its_tests():
    figures = {
        ("Base", "few"): {1: 70, 2: 80, 3: 90},
        ("=Ours", "few"): {3: 93, 1: 71, 2: 82},
        ("Base", "many"): {1: 95, 2: 96, 3: 97},
        ("=Ours", "many"): {1: 94},
    }
    rows = [row_of(name, values, column=column, baseline="Base") for (name, column), values in figures.items()]
    comparison = Comparison(rows, [])
    # The differences 1, 2 and 3 give t = 2√3. With two degrees of freedom, p = 1 − t / √(2 + t²).
    assert comparison.markdown().splitlines()[:4] == [
        "| Config | few | many |",
        "| --- | --- | --- |",
        "| Base | 80.0 ± 10.0 | **96.0 ± 1.0** |",
        "| =Ours | **82.0 ± 11.0** (p = 0.074) | 94.0 (seeds: 1 of 3) |",
    ]
    assert r"\textbf{82.0 $\pm$ 11.0}" in comparison.latex()
    ours = list(csv.DictReader(comparison.csv().splitlines()))[1]
    assert [ours[key] for key in ("config", "setting", "top1_seed1", "top1_seed3")] == ["'=Ours", "few", "71", "93"]
    assert (float(ours["top1_difference"]), float(ours["top1_p"])) == pytest.approx((2, 1 - (12 / 14) ** 0.5))


@pytest.mark.parametrize(("metric", "declared", "bold"), [("loss", None, "a"), ("mm", False, "a"), ("mm", None, "")])
def test_the_best_is_the_lowest_where_lower_is_better(metric, declared, bold):
    rows = [row_of("a", {1: 1.0}, metric), row_of("b", {1: 2.0}, metric)]
    rows[0].runs[0].update({} if declared is None else {"higher_is_better": declared})
    assert "".join(line[2] for line in Comparison(rows, []).markdown().splitlines() if "**" in line) == bold


def test_one_command_makes_a_papers_table_and_a_second_table_leaves_it(configs, tmp_path):
    out, named = tmp_path / "out", [f"Labels alone={configs[0]}", f"FixMatch (ours)={configs[1]}"]
    command = ["compare", *named, "--out", str(out), "--seeds", "1", "2", "--baseline", "Labels alone"]
    command += ["--columns", "20 labels=data num_labeled 20", "data noise dict(type=pair, rate=0.1)"]
    assert main([*command, "--grid-for", "fix_match", "low=train trainer threshold 0.2"]) == 0
    first = {file: file.read_bytes() for file in out.glob("*.*") if file.is_file()}
    header, _, _, ours, *_ = (out / "results.md").read_text().splitlines()
    assert header == "| Config | 20 labels | data noise dict(type=pair, rate=0.1) |"
    assert ours.startswith("| FixMatch (ours) (low) |")
    tested = [bool(row["top1_difference"]) for row in csv.DictReader((out / "results.csv").open())]
    assert tested == [False, True, False, True]
    assert read_checkpoint(next(out.glob("fix_match*20*/seed1")))["config"]["train"]["trainer"]["threshold"] == 0.2

    runs = set(out.glob("*/seed*"))
    for _ in range(2):
        assert compare(configs[:1], out, seeds=[1], columns=["data num_labeled 20"]).path == out / "results-2.md"
    assert set(out.glob("*/seed*")) == runs
    assert all(file.read_bytes() == content for file, content in first.items())
    assert compare(configs[:1], out, seeds=[1], columns=["data num_labeled 20"], name="small").path == out / "small.md"


def test_other_runs_under_the_same_names_are_another_table(configs, tmp_path):
    long = "data eval_pipeline [" + "dict(type=Normalize, mean=[0], std=[1])," * 12 + "]"
    tables = [compare([f"τ=1={config}"], tmp_path, seeds=[1], columns=[f"n=2={long}"]) for config in configs[:2]]
    assert [table.path.name for table in tables] == ["results.md", "results-2.md"]
    assert tables[0].markdown().startswith("| Config | n=2 |\n| --- | --- |\n| τ=1 |")


def test_equal_differences_give_no_p():
    rows = [row_of("a", {1: 80.1, 2: 90.1}, baseline="a"), row_of("b", {1: 80.3, 2: 90.3}, baseline="a")]
    assert Comparison(rows, []).paired_test(rows[1], "top1") == (pytest.approx(0.2), None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(grid=[["train trainer threshold 0.5"]]), "plain .* Classifier takes no such key.* --grid-for"),
        (dict(grid_for={"fix_match": [["", "train trainer threshold 7"]]}), "less than or equal to 1"),
        (dict(grid=[["optimizer lr 0.1", "optimizer lrr 0.1"]]), "optimizer.lrr"),
        (dict(columns=["", "model widht 3"]), "model.widht"),
        (dict(columns=["", "data noise dict(type=instanse, rate=0.1)"]), "instance"),
        (dict(grid_for={"fixmatch": [[""]]}), "Did you mean 'fix_match'"),
        (dict(columns=["", "data labeled_pipelines [[RandomCropp]]"]), "no transform is called"),
        (dict(columns=["", "train trainer sampler dopp"]), "no sampler is called"),
        (dict(baseline="plane"), "names no row"),
        (dict(baseline="plain", grid_for={"plain": [["optimizer lr 0.1", "optimizer lr 0.2"]]}), "several rows"),
        (dict(name="../table"), "without its folder"),
    ],
)
def test_a_mistake_is_found_before_any_run(configs, tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        compare(configs[1::-1], tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()
