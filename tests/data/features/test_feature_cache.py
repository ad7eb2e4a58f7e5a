import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.features.cache import cached_features


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{shade}.png" for shade in range(5)]
    for shade, path in enumerate(paths):
        Image.new("L", (2, 1), shade).save(path)
    return paths


def load(image):
    return torch.from_numpy(np.array(Image.open(image) if hasattr(image, "suffix") else np.asarray(image))).flatten()


def run(images, fingerprint="doubling", load=load, before_batch=lambda done: None):
    """The result of doubling the pixels, and how many images had to be embedded for it."""
    sizes = []

    def embed(batch):
        before_batch(sum(sizes))
        sizes.append(len(batch))
        return 2.0 * batch

    return cached_features(images, load, embed, fingerprint), sum(sizes)


def doubled(*shades):
    return [[2 * shade] * 2 for shade in shades]


def test_features_are_computed_once_and_come_in_the_order_asked(files):
    first, computed = run(files)
    assert (first.values.tolist(), first.values.dtype, computed) == (doubled(0, 1, 2, 3, 4), torch.float16, 5)
    second, computed = run([files[3], files[1], files[3]], load=None)
    assert (second.values.tolist(), second.positions.tolist(), computed) == (doubled(3, 1, 3), [0, 1, 2], 0)


def test_only_new_content_is_computed(files, tmp_path):
    run(files)
    Image.new("L", (2, 1), 9).save(files[0])
    result, computed = run([files[0], shutil.copy(files[0], tmp_path / "a"), files[1].rename(tmp_path / "b")])
    assert (result.values.tolist(), computed) == (doubled(9, 9, 1), 1)


def test_another_fingerprint_shares_nothing(files):
    run(files)
    assert run(files, "other")[1] == 5


def test_images_in_memory_are_known_by_pixels_and_layout():
    pixels = np.arange(6, dtype=np.uint8)
    red, blue = (Image.frombytes("P", (3, 2), pixels.tobytes()) for _ in range(2))
    red.putpalette([255, 0, 0] * 6)
    blue.putpalette([0, 0, 255] * 6)
    images = [pixels.reshape(2, 3), pixels.reshape(3, 2), torch.from_numpy(pixels.reshape(2, 3)), red, blue]
    assert run(images)[1] == 5
    assert run([np.asfortranarray(images[0]), images[2].clone(), red.copy()])[1] == 0


def test_unreadable_images_are_reported_and_tried_again(files):
    files[1].write_text("not an image")
    files[3].unlink()
    result, _ = run([*files, files[1], None])
    assert (result.values.tolist(), result.positions.tolist()) == (doubled(0, 2, 4), [0, 2, 4])
    assert list(result.unreadable) == [1, 3, 5, 6]
    assert "cannot identify" in result.unreadable[1]
    Image.new("L", (2, 1), 3).save(files[3])
    assert run(files)[0].positions.tolist() == [0, 2, 3, 4]


def test_nothing_readable_gives_no_rows(tmp_path):
    assert len(run([])[0].values) == len(run([tmp_path / "absent.png"])[0].values) == 0


def test_a_file_replaced_while_it_is_read_is_not_kept_under_its_old_key(files):
    original = files[1].read_bytes()
    result, _ = run([files[1]], load=lambda path: load(shutil.copy(files[4], path)))
    assert "changed" in result.unreadable[0]
    files[1].write_bytes(original)
    assert run([files[1]])[0].values.tolist() == doubled(1)


def test_an_interrupted_run_resumes():
    def interrupt(done):
        if done > 600:
            raise KeyboardInterrupt

    images = np.arange(1024)[:, None]
    with pytest.raises(KeyboardInterrupt):
        run(images, before_batch=interrupt)
    result, computed = run(images)
    assert result.values.tolist() == (2 * images).tolist()
    assert computed == 512  # two whole pieces were saved


def test_a_run_picks_up_what_another_computes_meanwhile():
    images = np.arange(1024)[:, None]
    result, computed = run(images, before_batch=lambda done: done or run(images))
    assert (result.values.tolist(), computed) == ((2 * images).tolist(), 256)


def test_simultaneous_runs_agree():
    images, together = np.arange(1024)[:, None], threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, images, before_batch=lambda done: done or together.wait()) for _ in range(2)]
    assert [future.result()[0].values.tolist() for future in runs] == [(2 * images).tolist()] * 2
    assert run(images)[1] == 0


def change_one_value(path):
    content, six = path.read_bytes(), np.float16([6, 6]).tobytes()
    assert six in content
    path.write_bytes(content.replace(six, np.float16([6, 7]).tobytes()))


@pytest.mark.parametrize(
    "damage",
    [
        change_one_value,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:200]),
        lambda path: np.savez(path, keys=np.array([{}]), features=np.zeros((1, 2))),
        lambda path: np.savez(path, keys=np.load(path)["keys"], features=np.zeros((1, 2), np.float16)),
    ],
)
def test_only_a_damaged_piece_is_recomputed_with_one_warning(files, cache, caplog, damage):
    run(files[2:])
    (piece,) = cache.rglob("*.npz")
    run(files[:2])
    damage(piece)
    for expected in (3, 0):
        result, computed = run(files)
        assert (result.values.tolist(), computed) == (doubled(0, 1, 2, 3, 4), expected)
    assert caplog.text.count("is damaged") == 1


def test_an_unwritable_cache_costs_only_a_warning(cache, caplog):
    cache.write_text("a file is in the way")
    assert len(run(np.arange(600)[:, None])[0].values) == 600
    assert caplog.text.count("SSL_TOOLBOX_CACHE") == 1


def test_features_beyond_float16_are_refused_and_not_kept(cache):
    with pytest.raises(ConfigError, match="not finite"):
        run(np.array([[40_000]]))
    assert not list(cache.rglob("*.npz"))


def test_batches_embedded_side_by_side_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path))
    images, threads = [torch.full((2,), float(n)) for n in range(50)], torch.get_num_threads()
    found = cached_features(images, lambda image: image, lambda batch: batch * 2, "doubling", batch_size=3, lanes=4)
    assert found.values[:, 0].tolist() == list(range(0, 100, 2))
    assert torch.get_num_threads() == threads
