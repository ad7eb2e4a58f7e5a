import functools
import hashlib
import http.server
import os
import pickle
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torchvision.datasets
from PIL import Image
from support import formats

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.registry import DATASETS


@pytest.fixture(autouse=True)
def _no_real_hosts(monkeypatch):
    """A download that a test did not set up fails on its address, before any connection."""
    for name in ("CIFAR10", "CIFAR100", "STL10"):
        official = getattr(torchvision.datasets, name)
        monkeypatch.setattr(official, "url", f"unset:///{official.filename}")
    for name in ("MNIST", "FashionMNIST"):
        monkeypatch.setattr(getattr(torchvision.datasets, name), "mirrors", ["unset:///"])


def build(name, **keys):
    return DATASETS.build(dict(type=name, **keys))


def pixels(samples):
    return samples.items[samples.rows].permute(0, 2, 3, 1).numpy()


def assert_holds(source, written):
    for name in ("train", "test"):
        samples, (images, labels) = getattr(source, name), written[name]
        np.testing.assert_array_equal(pixels(samples), images, strict=True)
        assert samples.labels.tolist() == samples.truth.tolist() == labels.tolist()


def named(samples, classes):
    return [(samples.name(n), classes[label] if label >= 0 else None) for n, label in enumerate(samples.labels)]


def as_text(rows):
    return [(str(path), label) for path, label in rows]


def test_digits_have_a_fixed_balanced_test_set():
    first, second = (DATASETS.build("Digits", seed=seed) for seed in (1, 2))
    assert first.test.labels.bincount().tolist() == [50] * 10
    assert first.test.rows.equal(second.test.rows)
    assert sorted(first.train.rows.tolist() + first.test.rows.tolist()) == list(range(1797))


@pytest.mark.parametrize(
    ("name", "write", "last_class"),
    [
        ("CIFAR10", formats.write_cifar10, "truck"),
        ("CIFAR10SSL", formats.write_cifar10, "truck"),
        ("CIFAR100", formats.write_cifar100, "fine99"),
        ("CIFAR100SSL", formats.write_cifar100, "fine99"),
        ("STL10", formats.write_stl10, "truck"),
        ("STL10SSL", formats.write_stl10, "truck"),
        ("MNIST", formats.write_mnist, "9"),
        ("MNIST", functools.partial(formats.write_mnist, compressed=False), "9"),
        ("FashionMNIST", functools.partial(formats.write_mnist, folder="FashionMNIST/raw"), "Ankle boot"),
        ("FashionMNIST", functools.partial(formats.write_mnist, folder="."), "Ankle boot"),
    ],
)
def test_benchmarks_are_read_pixel_for_pixel(tmp_path, name, write, last_class):
    written = write(tmp_path)
    source = build(name, root=str(tmp_path))
    assert_holds(source, written)
    assert source.classes[-1] == last_class
    assert ("Flip" in str(source.pipelines)) == (name != "MNIST")


@pytest.mark.parametrize(("name", "write"), [("CIFAR10", formats.write_cifar10), ("STL10", formats.write_stl10)])
def test_torchvision_agrees_on_the_layout_of_pixels(tmp_path, monkeypatch, name, write):
    write(tmp_path)
    monkeypatch.setattr(
        f"torchvision.datasets.{'cifar' if name == 'CIFAR10' else 'stl10'}.check_integrity", lambda *_: True
    )
    image, label = getattr(torchvision.datasets, name)(tmp_path)[3]
    ours = build(name, root=tmp_path).train
    assert (np.asarray(image).tolist(), label) == (pixels(ours)[3].tolist(), ours.labels[3])


def test_stl10_honours_its_fold_and_has_an_unlabelled_pool(tmp_path):
    written = formats.write_stl10(tmp_path)
    source = DATASETS.build(dict(type="STL10", root=tmp_path, folds=3), seed=8)
    np.testing.assert_array_equal(pixels(source.train), written["train"][0][written["folds"][3]])
    np.testing.assert_array_equal(pixels(source.unlabeled), written["unlabeled"])
    assert set(source.unlabeled.labels.tolist()) == set(source.unlabeled.truth.tolist()) == {-1}
    with pytest.raises(ConfigError, match="folds"):
        build("STL10", root=tmp_path, folds=10)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_repacked_with_byte_keys_and_array_labels(tmp_path, protocol):
    written = formats.write_cifar10(tmp_path)
    file = tmp_path / "cifar-10-batches-py/test_batch"
    batch = pickle.loads(file.read_bytes())
    content = pickle.dumps({b"data": batch["data"], b"labels": list(np.array(batch["labels"]))}, protocol)
    file.write_bytes(content.replace(b"cnumpy._core.", b"cnumpy.core."))  # as the official files spell it
    assert_holds(build("CIFAR10", root=file.parent), written)


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    formats.write_cifar10(tmp_path)
    (tmp_path / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(DataError, match=r"test_batch .* asks to run .*mkdir"):
        build("CIFAR10", root=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "write", "file"),
    [
        ("CIFAR10", formats.write_cifar10, "cifar-10-batches-py/data_batch_2"),
        ("STL10", formats.write_stl10, "stl10_binary/unlabeled_X.bin"),
        ("STL10", formats.write_stl10, "stl10_binary/test_y.bin"),
        ("MNIST", formats.write_mnist, "MNIST/raw/t10k-images-idx3-ubyte.gz"),
        ("MNIST", functools.partial(formats.write_mnist, compressed=False), "MNIST/raw/train-labels-idx1-ubyte"),
    ],
)
def test_a_truncated_or_missing_file_is_named(tmp_path, name, write, file):
    write(tmp_path)
    path = tmp_path / file
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(DataError, match=f"{path.name} is damaged"):
        build(name, root=tmp_path)
    path.unlink()
    with pytest.raises(DataError, match=f"lacks {path.name.removesuffix('.gz')}"):
        build(name, root=tmp_path)


def test_fashion_mnist_is_not_mistaken_for_mnist(tmp_path):
    formats.write_mnist(tmp_path, per_class=1, folder=".", compressed=False)
    file = tmp_path / "train-labels-idx1-ubyte"
    file.write_bytes(file.read_bytes()[:8] + bytes([9, 0, 0, 3, 0, 2, 7, 2, 5, 5]))
    with pytest.raises(DataError, match="holds FashionMNIST, not MNIST"):
        build("MNIST", root=tmp_path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small CIFAR-10 archive on the loopback interface, in place of the official one."""
    folder, requests = tmp_path / "served", []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    written = formats.write_cifar10(folder)
    archive = folder / "cifar-10-python.tar.gz"
    with tarfile.open(archive, "w:gz") as packed:
        packed.add(folder / "cifar-10-batches-py", "cifar-10-batches-py")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(torchvision.datasets.CIFAR10, "url", url + archive.name)
        monkeypatch.setattr(torchvision.datasets.CIFAR10, "tgz_md5", md5(archive))
        yield SimpleNamespace(url=url, folder=folder, archive=archive, requests=requests, written=written)
        running.shutdown()


def md5(file):
    return hashlib.md5(file.read_bytes()).hexdigest()


def test_of_several_that_start_together_only_one_downloads(tmp_path, server):
    build("CIFAR10", root=tmp_path / "alone")
    one_download = len(server.requests)
    with ThreadPoolExecutor(3) as threads:
        for source in threads.map(lambda _: build("CIFAR10", root=tmp_path / "together"), range(3)):
            assert_holds(source, server.written)
    assert len(server.requests) == 2 * one_download > 0


@pytest.mark.parametrize(
    ("harm", "cause"), [(lambda file: file.write_bytes(b"x"), "wrong checksum"), (os.remove, "404")]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(tmp_path, server, harm, cause):
    harm(server.archive)
    with pytest.raises(DataError, match=rf"{cause}.* put http.*cifar-10-python.tar.gz in {tmp_path / 'data'}"):
        build("CIFAR10", root=tmp_path / "data")
    assert set(os.listdir(tmp_path / "data")) <= {".download.lock"}


def test_without_download_only_an_archive_put_there_is_used(tmp_path, server):
    with pytest.raises(DataError, match=r"CIFAR10 is not in .* put http"):
        build("CIFAR10", root=tmp_path, download=False)
    server.archive.rename(tmp_path / server.archive.name)
    assert_holds(build("CIFAR10", root=tmp_path, download=False), server.written)
    assert not server.requests


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    (root := tmp_path / "data").mkdir()
    with tarfile.open(root / "cifar-10-python.tar.gz", "w:gz") as packed:
        packed.addfile(tarfile.TarInfo("../../escaped"))
    with pytest.raises(DataError, match="is damaged or incomplete"):
        build("CIFAR10", root=root, download=False)
    assert os.listdir(tmp_path) == ["data"]


def test_mnist_comes_file_by_file_from_the_first_mirror_that_works(tmp_path, server, monkeypatch):
    written = formats.write_mnist(server.folder, folder="up")
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [server.url + "down/", server.url + "up/"])
    monkeypatch.setattr(torchvision.datasets.MNIST, "resources", [(f.name, md5(f)) for f in server.folder.glob("up/*")])
    assert_holds(build("MNIST", root=tmp_path / "data"), written)


@pytest.mark.parametrize("preload", [False, True])
def test_an_untidy_folder(tmp_path, caplog, preload):
    written = formats.write_class_folders(tmp_path, ["cat", "dog"], per_class=2)
    pool = formats.write_class_folders(tmp_path, ["unlabeled/monday"], per_class=2)
    formats.write_class_folders(tmp_path, ["__MACOSX/cat", "cat/.ipynb_checkpoints"], per_class=1)
    for name in ("empty", "train"):  # a class, since it holds no class folders
        (tmp_path / name).mkdir()
    Image.new("CMYK", (40, 9)).save(tmp_path / "train/steam.JPEG")
    for name in ("cat/._0.png", "cat/.DS_Store", "cat/notes.txt", "cat/broken.jpg"):
        (tmp_path / name).write_bytes(b"x")
    Image.new("L", (9, 9), 255).save(tmp_path / "z.png")
    (tmp_path / "dog/again").symlink_to(tmp_path / "dog")

    source = build("ImageFolder", root=tmp_path, preload=preload, image_size=8)
    assert source.classes == ["cat", "dog", "train"]
    assert named(source.train, source.classes) == as_text(
        [*written, (tmp_path / "train/steam.JPEG", "train"), (tmp_path / "z.png", None)]
    )
    assert named(source.unlabeled, []) == as_text((path, None) for path, _ in pool)
    assert set(source.train.truth.tolist()) == {-1}
    brightness = [np.asarray(source.train.items[int(row)]).mean() for row in source.train.rows]
    assert max(brightness[:2]) < 50 < 200 < min(brightness[2:4])
    assert "broken.jpg" in caplog.text
    assert "._0.png" not in caplog.text


@pytest.mark.parametrize("train", ["train", "."])
def test_split_folders_are_not_taken_for_classes(tmp_path, train):
    formats.write_class_folders(tmp_path / train, ["cat", "dog"])
    formats.write_class_folders(tmp_path / "test", ["dog"], per_class=2)
    formats.write_class_folders(tmp_path / "valid", ["Cat", "dog"], per_class=1)
    source = build("ImageFolder", root=tmp_path)
    assert (source.classes, source.test.labels.tolist(), source.val.labels.tolist()) == (["cat", "dog"], [1, 1], [0, 1])


def test_nested_classes_and_unseen_identities(tmp_path):
    formats.write_class_folders(tmp_path / "seen", ["Greek/01", "Greek/02", "Latin/01"], per_class=2)
    formats.write_class_folders(tmp_path / "new", ["Runic/01", "Runic/02"], per_class=2)
    keys = dict(root=tmp_path / "seen", test=tmp_path / "new", preload=True, grayscale=True, image_size=12, flip=False)
    source = build("ImageFolder", **keys, nested=True, unseen_test_classes=True)
    assert source.classes == ["Greek/01", "Greek/02", "Latin/01"]
    assert (source.test.labels.tolist(), source.unseen_test_classes) == ([0, 0, 1, 1], True)
    assert source.train.items.shape == (6, 1, 12, 12)
    assert "Flip" not in str(source.pipelines)
    assert build("ImageFolder", root=tmp_path / "seen").classes == ["Greek", "Latin"]
    with pytest.raises(DataError, match="new: 'Runic/01' is not a training class"):
        build("ImageFolder", **keys, nested=True)


def test_a_folder_that_is_missing_or_has_no_classes(tmp_path):
    formats.write_class_folders(tmp_path, ["flat"])
    with pytest.raises(DataError, match=r"there is no folder or list .*gone"):
        build("ImageFolder", root=tmp_path / "gone")
    with pytest.raises(DataError, match="flat has no class folders"):
        build("ImageFolder", root=tmp_path / "flat")


@pytest.fixture
def listed(tmp_path):
    """Writes a list that gives its own images the labels."""

    def write(name, *labels):
        paths = [path for path, _ in formats.write_class_folders(tmp_path, [name], per_class=len(labels))]
        return formats.write_list(tmp_path / f"{name}.txt", zip(paths, labels, strict=True))

    return write


def test_semicls_lists_keep_their_class_numbers(listed, caplog):
    files = dict(l_anno_file=listed("l", 10, 2, 0), u_anno_file=listed("u", 2, 99, 0), v_anno_file=listed("v", 2, 10))
    source = build("TxtDatasetSSL", **files)
    assert (len(source.classes), source.train.labels.tolist(), source.test.labels.tolist()) == (11, [10, 2, 0], [2, 10])
    assert (source.unlabeled.labels.tolist(), source.unlabeled.truth.tolist()) == ([-1, -1, -1], [2, -1, 0])
    assert "8 of them without an image" in caplog.text
    assert build("ImageList", train=files["l_anno_file"], exact_labels=True).classes == ["0", "10", "2"]


@pytest.mark.parametrize("dummy", [0, -1, None])
def test_dummy_labels_are_not_truth(listed, dummy):
    source = build("ImageList", train=listed("l", 0, 1), unlabeled=listed("u", dummy, dummy))
    assert source.unlabeled.truth.tolist() == [-1, -1]


def test_a_list_with_names_gaps_and_a_folder_of_unlabelled_images(tmp_path, listed):
    formats.write_class_folders(tmp_path, ["pool"], per_class=4)
    source = build(
        "ImageList", train=listed("l", "dog", None, "007"), val=listed("v", "DOG", None), unlabeled=tmp_path / "pool"
    )
    assert (source.classes, source.train.labels.tolist(), source.val.labels.tolist()) == (
        ["007", "dog"],
        [1, -1, 0],
        [1],
    )
    assert (source.train.truth.tolist(), len(source.unlabeled), source.test) == ([-1, -1, -1], 4, None)
    assert source.train.name(2) == str(tmp_path / "l/2.png")


def test_groups_are_numbered_and_leaks_refused(tmp_path):
    formats.write_class_folders(tmp_path, ["x"], per_class=4)
    (tmp_path / "l.csv").write_text("path,label,group\nx/0.png,a,p\nx/1.png,a,\nx/2.png,b,p\nx/3.png,b,\n")
    assert build("ImageList", train=tmp_path / "l.csv").train.extras["group"].tolist() == [0, 1, 0, 2]
    for row, left in (("x/0.png,a,p", [1, 3]), ("x/1.png,a,", [0, 2, 3])):
        (tmp_path / "t.csv").write_text(f"path,label,group\n{row}\n")
        with pytest.raises(DataError, match=r"data leakage.*`drop_leaks`"):
            build("ImageList", train=tmp_path / "l.csv", test=tmp_path / "t.csv")
        train = build("ImageList", train=tmp_path / "l.csv", test=tmp_path / "t.csv", drop_leaks=True).train
        assert [train.name(n) for n in range(len(train))] == [str(tmp_path / f"x/{n}.png") for n in left]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (["cat", "dog"], ["cat", "dogs"], r"v.txt, line 2: 'dogs' is not a training class. Did you mean 'dog'"),
        (["cat", "dog"], [None], "v.txt has no labels"),
        ([None], ["cat"], "l.txt has no labelled image"),
        ([0, 4006381333931], [0], "If the numbers are names, use `exact_labels`"),
    ],
)
def test_lists_that_cannot_be_used(listed, train, test, message):
    with pytest.raises(DataError, match=message):
        build("ImageList", train=listed("l", *train), test=listed("v", *test))
