import hashlib
import json
import multiprocessing
import pickle
import shutil
import struct
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support.formats import png, write_class_folders, write_list, write_recordio
from support.paths import GOLDEN

from ssl_toolbox import ConfigError, DataError, RunFolderError, build_dataset, pack
from ssl_toolbox.cli import main
from ssl_toolbox.data.loading import Loader, Request
from ssl_toolbox.data.recordio import images, reader, writer
from ssl_toolbox.data.recordio.images import RecordImages
from ssl_toolbox.data.recordio.layout import Payload
from ssl_toolbox.data.recordio.reader import RecordFile
from ssl_toolbox.data.recordio.writer import identity_records, write_records

RECORDED = GOLDEN / "recordio"
EXPECTED = json.loads((RECORDED / "expected.json").read_text())
MAGIC = bytes.fromhex("0a23d7ce")
PIXEL = png(np.zeros((2, 2, 3), np.uint8))

both_label_types = pytest.mark.parametrize("case", [EXPECTED, EXPECTED["f64"]], ids=["f32", "f64"])
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=60
)
contents = st.lists(st.just(MAGIC) | st.binary(max_size=6), max_size=8).map(b"".join)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def opened(root, **keys):
    return build_dataset(dict(type="RecordIO", root=str(root), **keys))


def written(folder, payloads, label_type="float32"):
    write_records(folder / "train.rec", [(key, payload.encode(label_type)) for key, payload in payloads.items()])
    return folder / "train.rec"


@pytest.fixture
def copy(tmp_path):
    for name in ("train.rec", "train.idx", "property"):
        shutil.copy(RECORDED / name, tmp_path)
    return tmp_path


@both_label_types
def test_records_are_read_as_mxnet_reads_them(case):
    file = RecordFile(RECORDED / case["directory"] / "train.rec")
    for record in case["records"]:
        payload = file.payload(record["key"], case["label_dtype"])
        assert sha256(file.read(record["key"])) == record["record_sha256"]
        assert (payload.label, payload.id, payload.id2) == (record["label"], record["id"], record["id2"])
        assert sha256(payload.body) == record["body_sha256"]


@both_label_types
def test_records_are_written_as_mxnet_writes_them(case, tmp_path):
    folder = RECORDED / case["directory"]
    file, label_type = RecordFile(folder / "train.rec"), case["label_dtype"]
    payloads = {each["key"]: file.payload(each["key"], label_type) for each in case["records"]}
    assert sha256(written(tmp_path, payloads, label_type).read_bytes()) == case["rec_sha256"]
    assert (tmp_path / "train.idx").read_bytes() == (folder / "train.idx").read_bytes()


@both_label_types
@pytest.mark.parametrize("scan_labels", [False, True])
def test_the_data_set_has_the_reference_images_and_labels(case, scan_labels):
    data = opened(RECORDED / case["directory"], scan_labels=scan_labels)
    samples = data.splits["labeled"]
    assert (samples.labels.tolist(), data.classes) == (case["labels_of_keys_1_to_9"], ["0", "1", "2"])
    for position, record in enumerate(case["records"][:9]):
        corners = np.asarray(samples.item(position))[[0, -1], [0, -1]].astype(int)
        assert abs(corners - [record["rgb_top_left"], record["rgb_bottom_right"]]).max() <= record["pixel_tolerance"]
    view = Loader(samples, [("", data.eval_pipeline)], "test", torch.device("cpu")).load(Request(torch.tensor([0])))
    assert view.views[0].shape == (1, 3, 8, 8)
    torch.testing.assert_close(view.views[0][0, :, 0, 0], torch.tensor([20, 185, 1]) / 127.5 - 1)


@both_label_types
def test_small_identities_are_cut_off(case):
    data, expected = opened(RECORDED / case["directory"], min_images=3), case["cutoff_2"]
    samples = data.splits["labeled"]
    assert [int(samples.name(n).rpartition("#")[2]) for n in range(len(samples))] == expected["image_keys"]
    assert (samples.labels.tolist(), data.classes) == (expected["labels"], ["0", "2"])
    with pytest.raises(ConfigError, match=r"data\.min_images: is 5, but the largest class has 4"):
        opened(RECORDED / case["directory"], min_images=5)


@seeded
@given(st.dictionaries(st.integers(0, 2**40), contents, min_size=1, max_size=6))
def test_any_content_survives_and_the_magic_word_only_starts_parts(tmp_path, records):
    write_records(tmp_path / "a.rec", records.items())
    file = RecordFile(tmp_path / "a.rec")
    assert {key: file.read(key) for key in file.keys.tolist()} == records

    def aligned_words(content):
        return sum(content[start : start + 4] == MAGIC for start in range(0, len(content), 4))

    parts = sum(1 + aligned_words(content) for content in records.values())
    assert aligned_words(file.path.read_bytes()) == parts


@seeded
@given(
    st.lists(
        st.builds(
            Payload,
            st.integers(0, 2**24) | st.lists(st.integers(0, 2**24), min_size=1, max_size=3),
            contents,
            st.sampled_from([0, 0xCED7230A, 0xCED7230A << 32]),  # ids that split the header itself
            st.just(0),
        ),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(["float32", "float64"]),
)
def test_labels_read_in_bulk_are_those_written(tmp_path, payloads, label_type):
    file = RecordFile(written(tmp_path, dict(enumerate(payloads[::-1])), label_type))
    labels, has_body = file.labels(file.keys[::-1], 2, label_type)
    np.testing.assert_array_equal(labels, [[*each.labels, np.nan][:2] for each in payloads])
    assert has_body.tolist() == [bool(each.body) for each in payloads]


@seeded
@given(st.sampled_from(["train.rec", "train.idx"]), st.integers(0, 3015), st.none() | st.binary(min_size=1, max_size=4))
def test_damage_gives_a_message_or_leaves_the_images_countable(copy, name, place, patch):
    content = (RECORDED / name).read_bytes()
    place %= len(content) - 1
    (copy / name).write_bytes(content[:place] + (b"" if patch is None else patch + content[place + len(patch) :]))
    try:
        found = RecordImages(copy / "train.rec")
        assert patch is not None, "a file that is cut short must be refused when it is opened"
        assert len([found[position] for position in range(len(found))]) == 9
    except DataError as error:
        error_text = str(error)
        assert "train.rec" in error_text or "train.idx" in error_text
    finally:
        shutil.copy(RECORDED / name, copy)


def patched(place, patch):
    return lambda content: content[:place] + patch + content[place + len(patch) :]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train.rec", lambda content: content[:2000], r"train\.rec, record 8: .* cut short at 2,000"),
        ("train.rec", lambda content: content[:-4], r"train\.rec, record 12: the file is cut short inside it"),
        ("train.rec", lambda content: b"", r"train\.rec is empty"),
        ("train.rec", lambda content: PIXEL, r"train\.rec is not a RecordIO file"),
        ("train.rec", lambda content: (RECORDED / "f64/train.rec").read_bytes(), r"record 12: .* belongs to another"),
        ("train.rec", patched(164, b"none"), r"record 2: it should go on at byte 164"),
        ("train.rec", patched(828, struct.pack("<I", 2**28 + 1)), r"record 3: it is larger than the limit"),
        ("train.rec", patched(832, struct.pack("<I", 10**9)), r"record 3: .* cannot hold the 1,000,000,000"),
        ("train.rec", patched(12, struct.pack("<f", 0.5)), r"record 1: its label, 0\.5, is not a class number"),
        ("train.rec", patched(12, struct.pack("<f", 1e9)), r"record 1: its label is 1000000000, .* min_images=1"),
        ("train.rec", patched(2888, struct.pack("<f", 1e9)), r"record 0: it says that the images end before key 1000"),
        ("train.rec", patched(2888, struct.pack("<f", 5)), r"record 0: .* before key 5, but that is an image too"),
        ("train.idx", lambda content: content.split(b"0\t2856")[0], r"train\.idx ends with record 9, but train\.rec"),
        ("train.idx", lambda content: content.replace(b"4\t948\n", b""), r"train\.idx lacks record 4"),
        (
            "train.idx",
            lambda content: content.replace(b"4\t948", b"\n3\t948"),
            r"idx, line 5: record 3 is listed twice",
        ),
        ("train.idx", lambda content: content.replace(b"948", b"824"), r"idx, line 4: record 4 has the offset of"),
        ("train.idx", lambda content: content.replace(b"948", b"952"), r"record 4: it should start at byte 952"),
        ("train.idx", lambda content: content.replace(b"948", b"9x8"), r"train\.idx, line 4: '4\\t9x8' is not a"),
        ("train.idx", lambda content: PIXEL, r"train\.idx, line 1: .* is not a record's key"),
        ("train.idx", lambda content: b"\n", r"train\.idx is empty"),
        ("property", lambda content: b"3 classes", r"property, line 1: '3 classes' is not 'classes,height,width'"),
    ],
)
def test_bad_files_are_refused_by_name_and_record(copy, name, change, message):
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(DataError, match=message):
        opened(copy)


def test_a_damaged_image_is_named_by_its_key(copy):
    (copy / "train.rec").write_bytes(patched(980, b"none")((copy / "train.rec").read_bytes()))
    with pytest.raises(DataError, match=r"cannot read the image .*train\.rec#4: it is not a JPEG"):
        opened(copy).splits["labeled"].item(3)


def test_an_oversized_record_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_RECORD_BYTES", 8)
    with pytest.raises(DataError, match="record 2: over the limit"):
        write_records(tmp_path / "a.rec", [(1, bytes(8)), (2, bytes(9))])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "payloads",
    [
        {0: Payload([4, 7]), 1: Payload(2, PIXEL), 2: Payload([0, 9], PIXEL), 3: Payload(2, PIXEL)},
        {0: Payload([2], PIXEL), 7: Payload(0, PIXEL), 9: Payload(2, PIXEL)},
        {0: Payload([4, 6]), **{n + 1: Payload(label, PIXEL) for n, label in enumerate([2, 0, 2])}}
        | {4: Payload([1, 2]), 5: Payload([2, 4])},
    ],
    ids=["without identity records", "im2rec", "with outdated identity records"],
)
def test_labels_come_from_the_images_where_no_identity_records_give_them(tmp_path, payloads):
    assert opened(written(tmp_path, payloads)).splits["labeled"].labels.tolist() == [2, 0, 2]


def test_identity_records_spare_the_scan_and_are_checked_as_images_load(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_SPOT_CHECKS", 2)
    records = dict(identity_records((label, PIXEL) for label in [0, 0, 1, 1])) | {2: Payload(1, PIXEL).encode()}
    write_records(tmp_path / "train.rec", records.items())
    samples = opened(tmp_path).splits["labeled"]
    assert samples.labels.tolist() == [0, 0, 1, 1]
    with pytest.raises(DataError, match=r"record 2: its label is 1, but it is listed under identity 0\..*scan_labels"):
        samples.item(1)
    assert opened(tmp_path, scan_labels=True).splits["labeled"].labels.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("end", [2**24 + 1, 2**24 + 3])  # float32 rounds one down and the other up
def test_the_end_of_the_images_is_found_where_float32_rounds_it(tmp_path, end):
    around = {key: Payload(0, PIXEL if key < end else b"") for key in range(end - 3, end + 3)}
    found = RecordImages.__new__(RecordImages)
    found.file, found.label_type = RecordFile(written(tmp_path, {0: Payload([end, end + 3]), **around})), "float32"
    # Stands in for the 16 million other keys.
    found.file.keys = np.pad(found.file.keys.astype(np.int32), (0, 2**24), constant_values=2**30)
    assert found._end_of_images() == end


def test_float64_labels_without_a_record_zero_need_saying(tmp_path):
    file = written(tmp_path, {1: Payload([2**24 + 1, 0], PIXEL), 2: Payload([5, 0], PIXEL)}, "float64")
    assert opened(file, label_dtype="float64", min_images=1).classes == ["5", "16777217"]
    with pytest.raises(DataError, match="record 0: its labels are float64, not float32"):
        opened(RECORDED / "f64", label_dtype="float32")


def test_a_held_out_file_follows_the_cutoff(copy):
    assert opened(copy, test=str(copy), min_images=3).splits["test"].labels.tolist() == [0, 0, 0, 1, 1, 1, 1]
    write_recordio(copy / "more", classes=4, per_class=1, side=8)
    with pytest.raises(DataError, match=r"train\.rec#4: '3' is not a training class"):
        opened(copy, test=str(copy / "more"))
    assert len(opened(copy, test=str(copy / "more"), unseen_test_classes=True).splits["test"]) == 4


def test_forked_and_spawned_processes_read_the_same(copy):
    data, expected = opened(copy), EXPECTED["records"][4]
    samples, requests = data.splits["labeled"], [Request(torch.tensor([n, 8 - n])) for n in range(9)]
    loaders = [Loader(samples, [("", data.eval_pipeline)], "test", torch.device("cpu"), n) for n in (0, 2)]
    assert torch.equal(*(torch.cat([batch.views[0] for batch in loader.batches(requests)]) for loader in loaders))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert sha256(pool.submit(samples.items.file.read, 5).result()) == expected["record_sha256"]

    sent = pickle.dumps(samples)
    assert pickle.loads(sent).item(4).tobytes() == samples.item(4).tobytes()
    (other := copy / "other").mkdir()
    write_recordio(other, classes=3, side=8)
    (other / "train.rec").replace(copy / "train.rec")
    with pytest.raises(DataError, match="has changed since it was opened"):
        pickle.loads(sent).item(0)


def test_labels_are_read_in_several_chunks(copy, monkeypatch):
    monkeypatch.setattr(reader, "_RECORDS_AT_ONCE", 2)
    assert RecordImages(copy / "train.rec", scan=True).labels.tolist() == EXPECTED["labels_of_keys_1_to_9"]


def test_packing_keeps_bytes_and_names_and_skips_what_is_unreadable(tmp_path, capsys):
    files = write_class_folders(tmp_path / "in", ["Zoë", "ann", "bo"], per_class=2, side=8)
    for path, _ in files[2:5]:
        path.write_bytes(b"broken")
    with pytest.raises(DataError, match="3 of 6 images are unreadable"):
        pack(tmp_path / "in", tmp_path / "out")
    for path, _ in files[3:5]:
        path.unlink()
    assert main(["pack", str(tmp_path / "in"), "--out", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr()
    assert (printed.out + printed.err).count("cannot read") == 1

    data, file = opened(tmp_path / "out"), RecordFile(tmp_path / "out/train.rec")
    assert (data.classes, data.splits["labeled"].labels.tolist()) == (["Zoë", "bo"], [0, 0, 1])
    assert [file.payload(key).body for key in (1, 2, 3)] == [files[n][0].read_bytes() for n in (0, 1, 5)]
    assert [file.payload(key).label for key in (0, 4, 5)] == [[4, 6], [1, 3], [3, 4]]
    assert (tmp_path / "out/property").read_text() == "2,8,8"
    assert (tmp_path / "out/train.csv").read_text("utf-8").splitlines()[3] == f"3,{files[5][0]},bo"
    with pytest.raises(RunFolderError, match=r"train\.rec exists"):
        pack(tmp_path / "in", tmp_path / "out")


def test_packing_a_list_sorts_it_by_class_and_stores_images_upright(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (6, 4), "red").save(tmp_path / "a.jpg", exif=turned)
    Image.new("RGB", (4, 6), "blue").save(tmp_path / "b.bmp")
    listing = write_list(tmp_path / "list.txt", [("a.jpg", 10), ("b.bmp", 9)])
    data = opened(pack(listing, tmp_path / "out"))
    samples = data.splits["labeled"]
    assert (data.classes, samples.item(0).getpixel((0, 0))) == (["9", "10"], (0, 0, 255))
    assert [samples.item(n).size for n in (0, 1)] == [(4, 6)] * 2
    assert all(samples.items.content(n).startswith(b"\x89PNG") for n in (0, 1))
    assert opened(pack(listing, tmp_path / "small", size=3)).splits["labeled"].item(1).size == (3, 3)
