"""Review files on data sets that have no image files of their own."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from support.formats import pictures, png
from support.harness import tiny
from support.paths import GOLDEN

from ssl_toolbox import DataError, audit, build_dataset, train
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.data.recordio.writer import identity_records, write_records


def corrected(folder, text, **data):
    (folder / "answers.csv").write_text(text)
    return build_dataset(dict(data, corrections=[str(folder / "answers.csv")]))


def test_records_are_corrected_by_name_or_key_before_the_cutoff(tmp_path, warnings_logged):
    shutil.copytree(GOLDEN / "recordio", tmp_path / "set")
    (tmp_path / "link").symlink_to(tmp_path / "set")
    source = dict(type="RecordIO", root=str(tmp_path / "link"))
    text = f"path,label\n{tmp_path}/set/train.rec#1,drop\nlink/train.rec#6,1\n9,new\n10,0\n"
    data = corrected(tmp_path, text, **source)
    assert (data.splits["labeled"].labels.tolist(), data.classes) == ([0, 0, 1, 1, 1, 2, 2, 3], ["0", "1", "2", "new"])
    assert data.splits["labeled"].extras["confirmed"].nonzero().flatten().tolist() == [4, 7]
    assert "name none of the images" in warnings_logged()
    assert "answers.csv, line 5." in warnings_logged()
    assert corrected(tmp_path, text, **source, min_images=3).classes == ["1"]
    with pytest.raises(DataError, match="name none of the images"):
        corrected(tmp_path, "path,label\nset/f64/train.rec#1,drop\n", **source)


def test_any_data_set_is_corrected_by_row_number(tmp_path):
    before = build_dataset(dict(type="Digits")).splits["labeled"]
    after = corrected(tmp_path, f"path,label\n{before.name(0)},drop\n{before.name(1)},7\n", type="Digits")
    assert after.splits["labeled"].labels.tolist() == [7, *before.labels[2:].tolist()]
    assert after.splits["labeled"].rows.equal(before.rows[1:])


def test_audit_writes_the_lists_that_mend_a_record_file(tmp_path):
    images, truth = pictures(2, 20, 8)
    labels = np.where(np.arange(40) < 2, 1 - truth, truth)
    order = labels.argsort(kind="stable")
    write_records(tmp_path / "train.rec", identity_records((int(labels[n]), png(images[n])) for n in order))
    data = dict(type="RecordIO", root=str(tmp_path), image_size=8, batch_size=20)
    cfg = dict(data=data, model=dict(type="small_cnn", widths=[8]), log=dict(tensorboard=False))
    train(dict(cfg, train=dict(total_steps=40)), tmp_path / "run", seed=1)

    audit(tmp_path / "run", tmp_path / "relabel.csv", fill="relabel")
    mended = build_dataset(dict(data, corrections=str(tmp_path / "relabel.csv"))).splits["labeled"]
    assert mended.labels.tolist() == truth[order].tolist()
    assert main(["audit", str(tmp_path / "run"), "--out", str(tmp_path / "drop.csv"), "--fill", "drop"]) == 0
    kept = build_dataset(dict(data, corrections=str(tmp_path / "drop.csv"))).splits["labeled"]
    assert sorted(order[kept.rows]) == list(range(2, 40))


def test_audit_ranks_the_wide_margins_of_a_cosine_head(tmp_path):
    file = train(tiny(train=dict(total_steps=1)), tmp_path).checkpoint
    stored, margins = read_checkpoint(file), torch.tensor([-20.0, -60, -40, -1, *[30] * 36])
    stored["dynamics"] |= dict(margins=margins, visits=torch.ones(40))
    torch.save(stored, file)
    labeled, issues = build_dataset(tiny()["data"], seed=1).splits["labeled"], audit(tmp_path)
    assert [issue.path for issue in issues] == [labeled.name(n) for n in (1, 2, 0, 3)]
    assert [issue.score for issue in issues] == pytest.approx([1, 1, 1, 0.731], abs=1e-3)


def test_records_are_audited_by_their_features(tmp_path, monkeypatch):
    class Pixels:
        parts = lambda self: [self]  # noqa: E731
        image_size, mean, std, blocks = 8, (0.5,) * 3, (0.5,) * 3, ()
        architecture, layers, widths = {}, [1], [192]
        crop = staticmethod(lambda image: torch.tensor(np.array(image)))
        embed_crops = staticmethod(lambda crops: crops.flatten(1) - 127.0)
        inference_batch_size = inference_lanes = staticmethod(lambda: 1)
        fingerprint = staticmethod(lambda: "pixels")
        parameters = staticmethod(lambda: iter([torch.zeros(1)]))

        def to(self, device):
            return self

    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("ssl_toolbox.project.auditing.audit.encoder_for", lambda *_: Pixels())
    digits = load_digits()
    images, labels = (15 * digits.images[:500]).astype(np.uint8), digits.target[:500].copy()
    labels[:20] = (labels[:20] + 5) % 10
    order = labels.argsort(kind="stable")
    write_records(tmp_path / "train.rec", identity_records((int(labels[n]), png(images[n])) for n in order))
    wrong = {f"{tmp_path}/train.rec#{key}" for key in np.flatnonzero(order < 20) + 1}
    assert len(wrong & {issue.path for issue in audit(tmp_path)[:20]}) >= 16
