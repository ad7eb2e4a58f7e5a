"""No file but a config in Python runs code, and oversized ones are refused. Some formats have these tests at home:
CIFAR batches, .bin files, face banks, backbones' folders, images and records."""

import io
import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from support.harness import Payload, tiny
from support.paths import FIXTURES

import ssl_toolbox
from ssl_toolbox import CheckpointError, ConfigError, DataError, UserError, train
from ssl_toolbox.core.checkpoint import read_checkpoint, read_weights_file
from ssl_toolbox.core.config.loading import load_config, save_config
from ssl_toolbox.data.faces.pair_lists import read_pairs
from ssl_toolbox.data.features.cache import cached_features
from ssl_toolbox.data.tables import text
from ssl_toolbox.data.tables.integers import read_integers
from ssl_toolbox.data.tables.label_lists import read_list
from ssl_toolbox.data.unpickling import ArrayUnpickler
from ssl_toolbox.engine.teacher.cache import read_cache

CHECKPOINT, IMAGE = FIXTURES / "checkpoint_v1", FIXTURES / "images/val/dark/0.png"
CODE = "import os; os.mkdir('ran')"
OBJECTS = np.array([Payload()])


@pytest.fixture(autouse=True)
def nothing_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("planted.py").write_text(CODE)
    yield
    assert not Path("ran").exists()
    assert "planted" not in sys.modules


def test_the_payload_runs_in_a_careless_loader():
    pickle.loads(pickle.dumps(Payload()))
    assert Path("ran").is_dir()
    os.rmdir("ran")


WEIGHTS_READERS = {
    "load": ssl_toolbox.load,
    "evaluate": ssl_toolbox.evaluate,
    "resume": lambda file: train(tiny(), "run", resume=file),
    "pretrained": lambda file: train(tiny(), "run", pretrained=file),
    "teacher": lambda file: train(tiny(train=dict(trainer=dict(type="KD", teacher=file))), "run"),
    "labels": lambda file: train(tiny(data=dict(noise=dict(type="file", path=file))), "run"),
}


@pytest.mark.parametrize("reader", WEIGHTS_READERS)
def test_a_weights_file_runs_nothing(reader):
    torch.save({"state_dict": Payload()}, "zipped.pt")
    torch.save({"state_dict": Payload()}, "legacy.pt", _use_new_zipfile_serialization=False)
    Path("bare.pt").write_bytes(pickle.dumps(Payload(), protocol=2))
    for file in ("zipped.pt", "legacy.pt", "bare.pt"):
        with pytest.raises(UserError, match=rf"{file} holds a Python object \(\w+.mkdir\)"):
            WEIGHTS_READERS[reader](file)


@pytest.mark.parametrize(
    "sections",
    [
        dict(data=dict(noise=dict(type="file", path="objects.npy"))),
        dict(data=dict(noise=dict(type="file", path="objects.npz"))),
        dict(data=dict(type="Features", train="objects.npz")),
        dict(train=dict(trainer=dict(type="KD", cache="objects.npz"))),
        dict(
            train=dict(
                trainer=dict(type="Classifier", reweight=dict(type="weight_table", table="objects.npy", bin_width=1))
            )
        ),
    ],
)
def test_an_array_file_runs_nothing(sections):
    np.save("objects.npy", OBJECTS)
    np.savez("objects.npz", labels=OBJECTS, features=OBJECTS, ssl_toolbox_teacher_cache=OBJECTS)
    with pytest.raises(UserError, match=r"objects\.np[yz].*(Object arrays cannot be loaded|not a teacher cache)"):
        train(tiny(**sections), "run")


def test_a_feature_cache_runs_nothing(monkeypatch, warnings_logged):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", "cache")
    arguments = [IMAGE], lambda _: torch.ones(2), lambda inputs: inputs, "backbone"
    cached_features(*arguments)
    (piece,) = Path("cache").rglob("*.npz")
    np.savez(piece, keys=OBJECTS, features=OBJECTS)
    assert cached_features(*arguments).values.tolist() == [[1, 1]]
    assert "is damaged" in warnings_logged()


def test_a_teacher_caches_head_imports_nothing():
    arrays = dict(np.load(FIXTURES / "teacher_cache_v1/embeddings.npz"))
    header = json.loads(arrays["ssl_toolbox_teacher_cache"].tobytes())
    header["heads"]["spec"] = dict(type="planted.Head")
    np.savez("cache.npz", **arrays | {"ssl_toolbox_teacher_cache": np.frombuffer(json.dumps(header).encode(), "u1")})
    with pytest.raises(ConfigError, match=r"no head is called 'planted\.Head'"):
        read_cache(Path("cache.npz"))


def edited_checkpoint(config=(), **parts):
    stored = read_checkpoint(CHECKPOINT)
    torch.save(stored | {"config": stored["config"] | dict(config)} | parts, "edited.pth.tar")
    return "edited.pth.tar"


@pytest.mark.parametrize(
    "config",
    [
        dict(model=dict(type="os.mkdir", path="ran")),
        dict(model=dict(type="small_cnn", head="planted.Head")),
        dict(model=dict(type="small_cnn", _scope_="planted")),
        dict(model=dict(type="timm", name="local-dir:.")),
        dict(data=dict(type="planted.Data")),
        dict(model="Planted", custom_imports=dict(imports=["planted"])),
    ],
)
def test_a_checkpoints_config_imports_nothing(config):
    with pytest.raises(ConfigError, match=r"is called|no model called|_scope_|never imports code"):
        ssl_toolbox.evaluate(edited_checkpoint(config))


def test_a_checkpoints_config_is_never_a_file_and_has_no_bases_or_teachers():
    trainer = dict(trainer=dict(type="KD", teacher="planted.py"))
    assert ssl_toolbox.load(edited_checkpoint({"_base_": "planted.py", "train": trainer})).classes == ["dark", "light"]
    torch.save(read_checkpoint(CHECKPOINT) | {"config": "planted.py"}, "named.pth.tar")
    with pytest.raises(CheckpointError, match="not one of our checkpoints"):
        ssl_toolbox.load("named.pth.tar")


def test_a_checkpoints_config_cannot_ask_for_other_weights(monkeypatch):
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *_, **__: pytest.fail("it fetched weights"))
    model = dict(type="timm", name="test_resnet.r160_in1k", pretrained=True, fetch_weights=True)
    with pytest.raises(CheckpointError, match="do not fit"):
        ssl_toolbox.load(edited_checkpoint({"model": model}))


@pytest.mark.parametrize(
    "step",
    [
        dict(type="os.mkdir", path="ran"),
        dict(type="Lambda", lambd=CODE),
        dict(type="Lambda", lambd=dict(type="planted.function")),
        dict(type="RandomChoice", transforms=[dict(type="planted.Step")]),
        dict(type="mmcv.Compose", transforms=[dict(type="os.mkdir", path="ran")]),
        dict(type="mmcv.RandomResize", scale=[8, 8], resize_type="planted.Step"),
    ],
)
def test_a_checkpoints_pipeline_calls_nothing(step):
    file = edited_checkpoint(preprocessing=dict(pipeline=[step], mode="RGB", size=[8, 8]))
    with pytest.raises(ConfigError, match=r"no transform is called|cannot be nested|lambd"):
        ssl_toolbox.load(file).predict(IMAGE)


@pytest.mark.parametrize("line", ["seed: !!python/object/apply:os.mkdir [ran]", "seed: !!python/name:planted.name ''"])
@pytest.mark.parametrize("file", ["base.yaml", "child.json"])
def test_a_yaml_config_runs_nothing(line, file):
    Path("base.yaml").write_text(line)
    Path("child.json").write_text('{"_base_": "base.yaml"}')
    with pytest.raises(ConfigError, match="could not determine a constructor for the tag"):
        load_config(file)


def test_a_yaml_configs_values_stay_values_when_it_is_saved_as_python():
    Path("cfg.yaml").write_text(f'"{CODE}; name": 1\nmodel: {{type: mlp, hidden: !!python/tuple [4, 2]}}')
    save_config(load_config("cfg.yaml"), "resolved.py")
    assert load_config("resolved.py")["model"]["hidden"] == (4, 2)


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def through_torch(value):
    torch.save({"value": value}, "value.pt")
    return read_weights_file("value.pt")["value"]


def through_pickle(value, protocol=4):
    return ArrayUnpickler(io.BytesIO(pickle.dumps(value, protocol))).load()


@pytest.mark.parametrize("read", [through_torch, through_pickle])
def test_bytes_never_become_objects(read):
    """Zeros, which NumPy takes for None. Any other bytes it would follow as addresses."""
    rebuild, blank, _ = np.zeros(0).__reduce__()
    posing_as_numbers = Call(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    for value in [
        Call(np.ndarray, ((1,), np.dtype(object), bytes(8))),
        Call(rebuild, blank, (1, (1,), posing_as_numbers, False, bytes(8))),
    ]:
        with pytest.raises((CheckpointError, pickle.UnpicklingError)):
            read(value)


@pytest.mark.parametrize("read", [through_torch, through_pickle, lambda value: through_pickle(value, 5)])
def test_honest_numpy_values_load(read):
    table = np.arange(6).reshape(2, 3)
    for value in [table, table.T, table.astype(">f4"), table > 2, np.array(["é", "ab"]), np.array([{"a": 1}, None])]:
        loaded = pickle.loads(pickle.dumps(read(value)))  # as it reaches other ranks
        assert (type(loaded), loaded.dtype.kind, loaded.tolist()) == (np.ndarray, value.dtype.kind, value.tolist())
    for value in [np.float64(0.25), np.int8(-3), np.True_, np.str_("é")]:
        assert (type(read(value)), read(value)) == (type(value), value)


@pytest.mark.parametrize("read", [read_list, read_pairs, lambda file: read_integers(file, 2, "two numbers")])
def test_an_oversized_list_is_refused_unread(read, monkeypatch):
    with open("list.txt", "wb") as file:
        file.truncate(2**32 + 1)  # sparse: it takes no room
    monkeypatch.setattr(Path, "open", lambda *_, **__: pytest.fail("it was opened"))
    with pytest.raises(DataError, match=r"list\.txt is larger than the limit of 4,294,967,296 bytes"):
        read(Path("list.txt"))


@pytest.mark.parametrize("read", [read_list, read_pairs])
def test_too_many_lines_and_too_long_a_line_are_refused_unparsed(read, monkeypatch):
    Path("list.txt").write_text("a.jpg 1\n" + "x" * 1_000_001 + "\n")
    with pytest.raises(DataError, match=r"list\.txt, line 2: longer than the limit of 1,000,000 characters"):
        read(Path("list.txt"))
    monkeypatch.setattr(text, "MOST_LIST_LINES", 1)
    with pytest.raises(DataError, match=r"list\.txt has more than the limit of 1 lines"):
        read(Path("list.txt"))
