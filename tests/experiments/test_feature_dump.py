import math
import sys

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.formats import write_class_folders
from support.harness import tiny

from ssl_toolbox import ConfigError, DataError, RunFolderError, build_dataset, dump, load, train
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.data.loading import Loader, Request

RUN = tiny(data=dict(eval_batch_size=16))


def read(path):
    with h5py.File(path) as file:
        return {key: (held.asstr() if held.dtype == object else held)[:] for key, held in file.items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(RUN, tmp_path_factory.mktemp("run")).out


def test_rows_are_the_reported_networks_features_losses_and_gradients(run, tmp_path):
    assert main(["dump", str(run), "--out", str(tmp_path / "new" / "rows.h5")]) == 0
    rows, network, data = read(tmp_path / "new" / "rows.h5"), load(run).network, build_dataset(RUN["data"], seed=1)
    samples = data.splits["labeled"]
    batch = Loader(samples, [("", data.eval_pipeline)], "labeled", torch.device("cpu")).load(Request(torch.arange(40)))
    with torch.no_grad():
        output = network(batch.views[0])
    chances = output.logits.softmax(1)
    gradients = (chances - F.one_hot(batch.labels)) @ network.head.weight
    expected = dict(feas=output.features, gxent=gradients, gxent_norm=gradients.norm(dim=1))
    for key, values in (expected | {"xent": -chances[range(40), batch.labels].log()}).items():
        assert rows[key].dtype == np.float16
        np.testing.assert_allclose(rows[key], values, rtol=1e-3, atol=1e-6)
    assert rows["inds"].dtype == rows["labels"].dtype == np.int64
    assert (rows["inds"].tolist(), rows["labels"].tolist()) == (samples.rows.tolist(), samples.labels.tolist())


def test_unlabelled_samples_have_features_but_no_loss(run, tmp_path):
    rows = read(dump(run, tmp_path / "pool.h5", split="unlabeled", overrides="data eval_batch_size 500"))
    labeled = read(dump(run, tmp_path / "pool.h5"))  # a dump may replace a dump
    np.testing.assert_allclose(rows["feas"][np.isin(rows["inds"], labeled["inds"])], labeled["feas"], rtol=1e-3)
    assert set(rows["labels"]) == {-1}
    assert all(np.isnan(rows[key]).all() for key in ("xent", "gxent", "gxent_norm"))


def test_files_are_named_the_margin_counts_and_other_classes_are_not_scored(tmp_path):
    files = write_class_folders(tmp_path / "pets", ("cat", "köter"))
    write_class_folders(tmp_path / "birds", ("a", "b", "c"))
    cfg = tiny(model=dict(head=dict(type="CosFace", s=4, m=0.25)), train=dict(total_steps=1, trainer="MutualLearning"))
    cfg |= dict(data=dict(type="ImageFolder", root=str(tmp_path / "pets"), batch_size=4))
    run = train(cfg, tmp_path / "run", overrides="evaluation network ensemble").out
    rows = read(dump(run, tmp_path / "pets.h5", dtype="float32"))
    for name, label, (path, kind) in zip(rows["names"], rows["labels"], files, strict=True):
        assert (str(path).endswith(name), rows["classes"][label]) == (True, kind)
    weights = read_checkpoint(run)["ema_state_dict"]["head.weight"]
    cosines = F.normalize(torch.tensor(rows["feas"])) @ F.normalize(weights).T
    lead = [cosine[label] - cosine[1 - label] for cosine, label in zip(cosines, rows["labels"], strict=True)]
    assert rows["xent"] == pytest.approx([math.log1p(math.exp(4 * (0.25 - one))) for one in lead], rel=1e-4)

    birds = read(dump(run, tmp_path / "birds.h5", overrides=f"data root {tmp_path / 'birds'}"))
    assert (list(birds["classes"]), len(birds["feas"]), np.isnan(birds["xent"]).all()) == (["a", "b", "c"], 9, True)


def test_values_too_large_for_float16_are_refused_and_leave_no_file(run, tmp_path):
    checkpoint = read_checkpoint(run)
    checkpoint["ema_networks"]["model"]["trunk.stage2.0.bn.bias"] += 1e5
    write_checkpoint(tmp_path / "huge.pth.tar", checkpoint)
    with pytest.raises(DataError, match=r"'feas' of sample \d+ .*--dtype float32"):
        dump(tmp_path / "huge.pth.tar", tmp_path / "rows.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["huge.pth.tar"]


def test_mistakes_are_named(run, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match=r"^--split: .*'labeled'"):
        dump(run, tmp_path / "rows.h5", split="labelled")
    h5py.File(tmp_path / "theirs.h5", "w").close()
    for taken in (tmp_path / "theirs.h5", run / "checkpoint.pth.tar", run):
        with pytest.raises(RunFolderError, match="is not a feature dump"):
            dump(run, taken)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ConfigError, match=r"pip install 'ssl_toolbox\[hdf5\]'"):
        dump(run, tmp_path / "rows.h5")
