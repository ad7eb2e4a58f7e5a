"""`fit` and `predict` under a launcher. Each rank notes the images that it embeds."""

import hashlib
import os
import shutil
import signal

import pytest
import torch
from support.fitting import table
from support.harness import tiny

from ssl_toolbox import DataError, UserError, fit, predict, train
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.data.features import cache
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.testing import Ranks

DISTINCT_IMAGES = 3 * (20 + 10 + 5) + 3


def as_node(folder, own_cache, die_after=None):
    rank, embed, batches = os.environ["RANK"], Encoder.embed_crops, []
    os.environ.update(SSL_TOOLBOX_CACHE=str(folder / f"cache{rank if own_cache else ''}"), LOCAL_RANK="0")
    cache._PIECE_ROWS = 10

    def noting(encoder, crops):
        if crops.any():  # blanks only time it
            if rank == "1" and len(batches) == die_after:
                os.kill(os.getpid(), signal.SIGKILL)
            batches.append(crops)
            with (folder / f"embedded{rank}").open("a") as file:
                file.writelines(hashlib.sha1(crop.numpy().tobytes()).hexdigest() + "\n" for crop in crops)
        return embed(encoder, crops)

    Encoder.embed_crops = noting


def embedded(folder):
    return [path.read_text().split() for path in sorted(folder.glob("embedded*"))]


def fit_on_node(home, options, folder, die_after=None):
    as_node(folder, own_cache=True, die_after=die_after)
    result = fit(home / "photos", folder / f"out{os.environ['RANK']}", test=home / "test", **options)
    try:
        return result.metrics["top1"], result.predict(home / "test/NA/2-0.png")
    except UserError as error:
        return result.metrics["top1"], str(error)


def test_two_nodes_with_a_cache_each_embed_each_image_once_even_after_a_kill(home, options, fitted, tmp_path):
    with Ranks(2, fit_on_node, home, options, tmp_path, 2) as ranks:
        ranks.processes[0].join(120)
        with pytest.raises(AssertionError, match="lost another"):
            ranks.results()
    assert [len(images) for images in embedded(tmp_path)] in ([30, 20], [29, 20], [30, 19])  # one file is broken
    with Ranks(2, fit_on_node, home, options, tmp_path) as ranks:
        first, second = ranks.results()
    assert (first[0], first[1]) == (second[0], ["NA"])
    assert "only the first rank" in second[1]
    ours, theirs = embedded(tmp_path)
    assert len(ours + theirs) == len(set(ours + theirs)) == DISTINCT_IMAGES
    assert not (tmp_path / "out1").exists()
    shared, alone = (read_checkpoint(out)["state_dict"] for out in (tmp_path / "out0", fitted))
    torch.testing.assert_close(shared, alone, rtol=1e-2, atol=1e-2)  # float16 features may round either way
    for name in ("label_issues.csv", "to_label.csv"):
        paths = [[os.path.basename(row["path"]) for row in table(out / name)] for out in (tmp_path / "out0", fitted)]
        assert sorted(paths[0]) == sorted(paths[1])


def tune_on_node(home, options, folder, rate):
    overrides = f"train total_steps 4|amp use False|log tensorboard False|optimizer lr {rate}"
    return fit(home / "photos", folder, finetune="auto", overrides=overrides, **options).findings.tuning is not None


@pytest.mark.parametrize(("rate", "is_tuned"), [(0.001, True), (1e30, False)])
def test_all_ranks_fine_tune_and_outlive_a_divergence(home, options, tmp_path, rate, is_tuned):
    with Ranks(2, tune_on_node, home, options, tmp_path, rate) as ranks:
        assert ranks.results() == [is_tuned] * 2
    assert "2 processes." in (tmp_path / "train.log").read_text("utf-8")


def fit_nothing(folder):
    with pytest.raises(DataError, match="no folder or file") as caught:
        fit(folder / "absent", folder / "out")
    return str(caught.value)


def test_the_first_ranks_error_is_everyones(tmp_path):
    with Ranks(2, fit_nothing, tmp_path) as ranks:
        assert len(set(ranks.results())) == 1


def predict_on_node(runs, images, folder):
    as_node(folder, own_cache=False)
    statuses = [
        main(["predict", str(run), str(images), "--out", str(folder / f"{n}.csv")]) for n, run in enumerate(runs)
    ]
    with (folder / f"printed{os.environ['RANK']}").open("w") as file:
        os.dup2(file.fileno(), 1)
        statuses.append(main(["predict", str(runs[0]), str(images)]))
    # A call from Python is its rank's own, unless it asks otherwise.
    return statuses, os.environ["RANK"] == "1" and len(predict(runs[0], images).rows)


def test_ranks_share_the_images_to_predict(home, fitted, tmp_path):
    images = shutil.copytree(home / "photos", tmp_path / "images")
    runs = [fitted, train(tiny(train=dict(total_steps=1)), tmp_path / "digits").out]
    with Ranks(2, predict_on_node, runs, images, tmp_path) as ranks:
        assert ranks.results() == [([0, 0, 0], False), ([0, 0, 0], 93)]
    for number, run in enumerate(runs):
        rows, expected = table(tmp_path / f"{number}.csv"), predict(run, images).rows
        assert [(row["path"], row["label"].lstrip("'")) for row in rows] == [(r["path"], r["label"]) for r in expected]
        assert [float(row["confidence"]) for row in rows] == pytest.approx(
            [r["confidence"] for r in expected], abs=1e-3
        )
    ours, theirs = embedded(tmp_path)
    assert len(ours + theirs) == len(set(ours + theirs)) == 92
    assert min(len(ours), len(theirs)) > 30
    assert (table(tmp_path / "printed0"), (tmp_path / "printed1").read_text()) == (table(tmp_path / "0.csv"), "")


def predict_apart(runs, folder):
    """Only the first rank's working directory holds `images`, and each has a `shard` of its own."""
    os.chdir(folder / os.environ["RANK"])
    os.environ["SSL_TOOLBOX_CACHE"] = str(folder / "cache")
    for run in runs:
        with pytest.raises(DataError, match=r"rank 0 can read images.*but another rank cannot"):
            predict(run, "images", distributed=True)
    return main(["predict", str(runs[0]), "shard", "--out", f"{os.environ['RANK']}.csv"])


def test_no_image_is_lost_to_a_rank_that_cannot_see_it_or_has_a_job_of_its_own(home, fitted, tmp_path):
    shutil.copytree(home / "test", tmp_path / "0/images")
    shutil.copytree(home / "photos/007", tmp_path / "0/images/more")
    for rank, name in enumerate(["007", "NA"]):
        shutil.copytree(home / "test" / name, tmp_path / f"{rank}/shard")
    runs = [fitted, train(tiny(train=dict(total_steps=1)), tmp_path / "digits").out]
    with Ranks(2, predict_apart, runs, tmp_path) as ranks:
        assert ranks.results() == [0, 0]
    assert [{row["label"] for row in table(tmp_path / f"{rank}/{rank}.csv")} for rank in (0, 1)] == [{"007"}, {"NA"}]
