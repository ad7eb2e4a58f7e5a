import csv
import io
import json
import math
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from filelock import FileLock
from PIL import Image, ImageOps
from support.harness import tiny
from support.paths import FIXTURES

from ssl_toolbox import (
    CheckpointError,
    ConfigError,
    DataError,
    Identifier,
    RunFolderError,
    enroll,
    identify,
    load,
    read_bank,
    train,
    unenroll,
)
from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.faces.bank import FaceBank, Header, write_bank

FIXTURE = FIXTURES / "face_bank_v1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cfg = tiny(train=dict(trainer="Classifier", total_steps=2)) | {"model": dict(type="mlp", hidden=[32])}
    return train(cfg, tmp_path_factory.mktemp("bank") / "run").checkpoint


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photograph(folder, names, takes=(0, 1, 2)):
    """Each name has a pattern of its own, and each take adds a little noise to it."""
    paths = [Path(folder, name, f"{take}.png") for name in names for take in takes]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        pattern = 230 * (np.random.default_rng(list(path.parent.name.encode())).random((8, 8)) < 0.3)
        noise = np.random.default_rng(int(path.stem)).integers(20, size=(8, 8))
        Image.fromarray((pattern + noise).astype(np.uint8)).save(path)
    return paths


def on_circle(degrees):
    angles = torch.tensor(degrees).float().deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


def bank_at(far=0.01, **degrees):
    names = [name for name, angles in degrees.items() for _ in angles]
    embeddings = on_circle([angle for angles in degrees.values() for angle in angles])
    return FaceBank(Header("", [], True, names, list(map(str, range(len(names)))), far=far), embeddings)


def chord(degrees):
    return pytest.approx((2 * math.sin(math.radians(degrees / 2))) ** 2, abs=1e-5)


def test_the_nearest_normalised_mean_wins_unless_it_is_too_far():
    matches = bank_at(bob=[70, 110], ann=[-40, 40]).match(on_circle([10, 50, 200]), threshold=1)  # 60 degrees
    assert matches == [("ann", chord(10), "ann"), ("bob", chord(40), "bob"), (None, chord(110), "bob")]


@pytest.mark.parametrize(("far", "degrees"), [(0.01, 70), (0.6, 70), (0.63, 80), (0.75, 100), (0.99, 110)])
def test_calibration_ranks_each_image_against_the_other_people(far, degrees, warnings_logged):
    # The means lie at 0 and 90 degrees, so the four images are 100, 80, 70 and 110 degrees from the other person.
    # The two people make one trial, and another is assumed to fail: accepting k images expects (k / 4 + 1) / 2.
    assert bank_at(far, ann=[-10, 10], bob=[70, 110]).calibrated().header.threshold == chord(degrees)
    remedy = "The lower rate takes 198 enrolled people, or as --strangers the faces of 99"
    assert (remedy in warnings_logged()) == (far == 0.01)


def test_a_rate_that_was_asked_for_is_kept_or_refused(run):
    photograph("people", ["ann", "bob", "cy", "di"])
    with pytest.raises(ConfigError, match=r"--far: .* can keep 0\.3334\."):  # two trials, and one more that fails
        enroll(run, "people", "bank", far=0.3)
    assert not Path("bank").exists()
    assert enroll(run, "people", "bank", far=0.3334).bank.false_accepts().expect <= 0.3334
    assert unenroll("bank", "di").people == ["ann", "bob", "cy"]  # nobody is kept for the rate's sake


def test_a_threshold_is_not_calibrated_on_people_who_were_trained_on(run):
    write_checkpoint(Path("named.pth.tar"), read_checkpoint(run) | {"classes": ["ann", *"bcdefghij"]})
    photograph("people", ["ann", "bob"])
    photograph("others", ["cy", "di"])
    with pytest.raises(DataError, match="the model was trained on ann"):
        enroll("named.pth.tar", "people", "bank")
    enroll("named.pth.tar", "people", "given", threshold=1)
    enroll("named.pth.tar", "people", "bank", strangers="others")


def crowd(count, generator, dim=8, spread=1.0):
    """Five images each of people who vary far more than their images do."""
    people = spread * torch.randn(count, 1, dim, generator=generator) + (1 - spread)
    return F.normalize((people + 0.05 * torch.randn(count, 5, dim, generator=generator)).flatten(0, 1))


def bank_of(faces, far, strangers=()):
    names, others = [str(row // 5) for row in range(len(faces))], [f"x{row // 5}" for row in range(len(strangers))]
    header = Header("", [], True, names, list(map(str, range(len(faces)))), None, far, others, ["-"] * len(others))
    return FaceBank(header, faces, torch.as_tensor(strangers)).calibrated()


@pytest.mark.parametrize(("people", "outside", "far"), [(15, 0, 0.01), (30, 0, 0.1), (5, 150, 0.02)])
def test_banks_keep_their_rate_or_say_so_and_their_intervals_hold(people, outside, far, warnings_logged):
    generator, rates, held, expected, said_so = torch.Generator().manual_seed(0), [], [], [], []
    for _ in range(60):
        bank = bank_of(crowd(people, generator), far, crowd(outside, generator))
        nearest = (2 - 2 * crowd(1500, generator) @ bank.templates.T).amin(1)
        rates.append((nearest < bank.header.threshold).double().mean().item())
        held.append((accepts := bank.false_accepts()).low <= rates[-1] <= accepts.high)
        expected.append(accepts.expect)
        said_so.append(warnings_logged().count("cannot promise") > sum(said_so))
        assert said_so[-1] == (accepts.expect > far + 1e-9)
    assert np.mean(held) >= 0.9
    assert np.mean(expected) / 3 < np.mean(rates) < 1.2 * np.mean(expected)
    assert np.mean(said_so) == pytest.approx(float(people == 15), abs=0.15)


@pytest.mark.parametrize("outside", [3, 200])
def test_outside_faces_never_make_a_bank_laxer(outside):
    generator = torch.Generator().manual_seed(0)
    alike, easier = crowd(40, generator, spread=0.2), crowd(outside, generator, spread=0.6)
    alone, helped = bank_of(alike, 0.1), bank_of(alike, 0.1, easier)
    assert (helped.header.threshold, helped.false_accepts()) == (alone.header.threshold, alone.false_accepts())


def test_outside_faces_stay_in_the_bank_until_they_are_enrolled(run, capsys):
    photograph("people", ["ann"])
    photograph("others", [f"p{number}" for number in range(11)])
    shutil.move(photograph("alone", ["zed"], takes=[0])[0], "others/zed.png")
    assert main(["enroll", str(run), "people", "--out", "bank", "--far", "0.1", "--strangers", "others"]) == 0
    # None of 12 is accepted: one more trial makes 1/13, and the interval ends at 1 - 0.025 ** (1 / 12).
    assert "about 7.7% of strangers' images (95% interval: 0.0% to 26.5%, from 12 people)" in capsys.readouterr().err
    shutil.copytree("others/p3", "people/cy")
    photograph("people", ["p4"], takes=[9])
    bank = enroll(run, "people", "bank").bank
    assert [each.people for each in bank._sets_of_stand_ins()] == [3, 10]
    bank = unenroll("bank", ["cy", "p4", "zed"])
    assert set(bank.header.stranger_names) == {f"p{number}" for number in range(11)} - {"p3", "p4"}
    assert bank.false_accepts().people == 9
    photograph("others", ["ann"], takes=[9])
    with pytest.raises(DataError, match="the strangers include enrolled people: ann"):
        enroll(run, "people", "bank", strangers="others")


def test_strangers_are_accepted_at_about_the_calibrated_rate():
    faces = F.normalize(torch.randn(8000, 16, generator=torch.Generator().manual_seed(0)))
    names = [str(number // 2) for number in range(4000)]
    bank = FaceBank(Header("", [], True, names, names, far=0.1), faces[:4000]).calibrated()
    accepted = [match.name is not None for match in bank.match(faces[4000:], bank.header.threshold)]
    assert np.mean(accepted) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("flip", [None, False])
def test_an_image_is_averaged_with_its_mirror_image(run, flip):
    paths = photograph("people", ["ann", "bob"])
    plain, mirrored = (
        load(run).outputs([turn(Image.open(path)) for path in paths]).features
        for turn in (Image.Image.copy, ImageOps.mirror)
    )
    expected = F.normalize(plain if flip is False else plain + mirrored)
    enroll(run, "people", "bank", flip=flip)
    torch.testing.assert_close(read_bank("bank").embeddings, expected)
    distance = (expected[0] - F.normalize(expected[:3].mean(0), dim=0)).square().sum().item()
    assert Identifier("bank")(Image.open(paths[0])) == [("ann", pytest.approx(distance, abs=1e-5), "ann")]


def test_the_commands_name_people_reject_strangers_and_list_unreadable_files(run, capsys):
    photograph("people", ["ann", "bob", "Zoë 猫"])
    photograph("new", ["ann", "Zoë 猫", "stranger"], takes=[7])
    Path("people/cy").mkdir()
    for broken in ("people/cy/a.jpg", "new/b.png"):
        Path(broken).write_text("not an image")
    command = ["enroll", str(run), "people", "--out", "bank", "--threshold", "0.02"]
    assert main(command) == 2
    assert not Path("bank").exists()
    shutil.rmtree("people/cy")
    assert main(command) == 0
    said = capsys.readouterr().err
    assert all(text in said for text in ("people/cy/a.jpg", "readable image of cy", "of 3 people"))
    assert main(["identify", "bank", "new"]) == 0
    printed = capsys.readouterr()
    header, *rows = csv.reader(io.StringIO(printed.out))
    assert header == ["path", "name", "distance", "nearest"]
    assert [row[:2] for row in rows] == [
        ["new/Zoë 猫/7.png", "Zoë 猫"],
        ["new/ann/7.png", "ann"],
        ["new/stranger/7.png", ""],
    ]
    assert "new/b.png" in printed.err
    assert main(["identify", "bank", "new", "--out", "who.csv"]) == 0
    assert Path("who.csv").read_text("utf-8-sig") == printed.out
    lenient = identify("bank", "new", threshold=4)
    assert [row["name"] for row in lenient.rows] == [row[3] for row in rows]
    assert list(lenient.unreadable) == ["new/b.png"]


def test_adding_in_parts_equals_enrolling_at_once(run):
    photograph("first", ["ann", "bob"], takes=[0, 1])
    photograph("second", ["bob", "cy"], takes=[1, 2])
    before = enroll(run, "first", "bank", far=0.5).bank
    Path("bank").chmod(0o600)
    Path("link").symlink_to("bank")
    assert [enroll(run, "second", "link").added for _ in range(2)] == [3, 0]
    shutil.copytree("second", "first", dirs_exist_ok=True)
    parts, whole = read_bank("bank"), enroll(run, "first", "whole", far=0.5).bank
    assert parts.header.names == ["ann"] * 2 + ["bob"] * 3 + ["cy"] * 2
    torch.testing.assert_close(parts.templates, whole.templates)
    assert parts.header.threshold == pytest.approx(whole.header.threshold, abs=1e-5)
    assert Path("bank").stat().st_mode & 0o777 == 0o600
    assert main(["unenroll", "bank", "cy"]) == 0
    torch.testing.assert_close(read_bank("bank").embeddings, parts.embeddings[:5])
    torch.testing.assert_close(parts.embeddings[:4], before.embeddings)
    with pytest.raises(DataError, match="Did you mean 'bob'"):
        unenroll("bank", ["ann", "Bob"])
    assert unenroll("bank", ["ann", "bob"]).people == []
    with pytest.raises(DataError, match="holds nobody"):
        Identifier("bank")
    assert enroll(run, "second", "bank").bank.people == ["bob", "cy"]


def test_a_threshold_waits_for_a_second_person_and_a_given_one_stays(run):
    for name in ("ann", "bob", "cy"):
        photograph(name, [name])
    enroll(run, "ann", "bank")
    with pytest.raises(ConfigError, match="only one person"):
        identify("bank", "ann")
    assert enroll(run, "bob", "bank").bank.header.threshold > 0
    enroll(run, "bob", "bank", threshold=1.25)
    assert enroll(run, "cy", "bank").bank.header.threshold == 1.25
    assert enroll(run, "cy", "bank", far=0.5).bank.header.threshold != 1.25


def test_a_writer_waits_for_another_and_keeps_its_people(run):
    photograph("first", ["ann"])
    photograph("second", ["bob"])
    other = enroll(run, "first", "other").bank
    writer = threading.Thread(target=enroll, args=(run, "second", "bank"))
    with FileLock(".bank.lock"):
        writer.start()
        writer.join(0.5)
        write_bank(Path("bank"), other)
    writer.join()
    assert read_bank("bank").people == ["ann", "bob"]


def test_only_the_model_that_made_a_bank_is_taken_wherever_it_lies(run):
    photograph("people", ["ann", "bob"])
    Path("a").mkdir()
    enroll(shutil.copy(run, "a/model.pth"), "people", "a/bank")
    assert Identifier(shutil.copy("a/bank", "alone"))("people/bob/0.png")[0].name == "bob"
    Path("a").rename("b")
    assert Identifier("b/bank")("people/bob/0.png")[0].name == "bob"
    with pytest.raises(CheckpointError, match=r"no longer at .*--checkpoint"):
        Identifier("alone")
    assert main(["identify", "alone", "people", "--checkpoint", str(run)]) == 0
    stored = read_checkpoint(run)
    write_checkpoint(Path("unscaled.pth"), stored | {"preprocessing": stored["preprocessing"] | {"pipeline": []}})
    weights = next(iter(stored["ema_networks"]["model"].values()))
    weights[0, 0] += 1e-4
    write_checkpoint(Path("b/model.pth"), stored)
    for refused in (
        lambda: identify("b/bank", "people"),
        lambda: identify("b/bank", "people", checkpoint="unscaled.pth"),
        lambda: enroll("b/model.pth", "people", "b/bank"),
    ):
        with pytest.raises(CheckpointError, match="made by another model"):
            refused()
    weights.fill_(math.nan)
    write_checkpoint(Path("diverged.pth"), stored)
    with pytest.raises(CheckpointError, match="not finite"):
        enroll("diverged.pth", "people", "new")


def test_a_mistake_or_a_full_disk_leaves_the_bank_as_it_was(run, monkeypatch):
    photograph("people", ["ann", "bob"])
    photograph("more", ["cy", "dee"])
    enroll(run, "people", "bank")
    content = Path("bank").read_bytes()
    for options, message in [
        (dict(threshold=0), "up to 4"),
        (dict(threshold=math.nan), "up to 4"),
        (dict(far=1), "between 0 and 1"),
        (dict(threshold=1, far=0.1), "Remove one"),
        (dict(flip=False), "made with flipping"),
    ]:
        with pytest.raises(ConfigError, match=message):
            enroll(run, "more", "bank", **options)
    for source, message in [("people/ann/0.png", "enrolled as 'ann'"), ("more/cy/0.png", "same as more/cy/0.png")]:
        twin = shutil.copy(source, "more/dee/twin.png")
        with pytest.raises(DataError, match=message):
            enroll(run, "more", "bank")
        Path(twin).unlink()
    with pytest.raises(DataError, match="images outside its folders"):
        enroll(run, "more/cy", "bank")
    with pytest.raises(DataError, match="not a face bank"):
        enroll(run, "more", shutil.copy(run, "model.pth"))
    for out in ("people", "absent/bank"):
        with pytest.raises(RunFolderError, match="a file in an existing folder"):
            enroll(run, "more", out)

    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(RunFolderError, match="No space left"):
        enroll(run, "more", "bank")
    assert Path("bank").read_bytes() == content
    assert Path("model.pth").read_bytes() == run.read_bytes()


def test_a_name_that_is_not_utf8_survives():
    write_bank(Path("bank"), bank_at(**{"Zo\udceb": [0]}))
    assert read_bank("bank").people == ["Zo\udceb"]


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_damaged_foreign_and_newer_files_are_refused():
    content, arrays = (FIXTURE / "people.bank").read_bytes(), dict(np.load(FIXTURE / "people.bank"))
    header, embeddings = json.loads(arrays["header"].tobytes()), arrays["embeddings"]

    def rewritten(embeddings=embeddings, **keys):
        text = json.dumps(header | keys).encode()
        np.savez(file := io.BytesIO(), header=np.frombuffer(text, np.uint8), embeddings=embeddings)
        return file.getvalue()

    Path("bank").write_bytes(rewritten())
    assert read_bank("bank").people
    for damaged in [
        b"",
        content[:-30],
        content.replace(b'"ann"', b'"ant"'),
        *map(rewritten, [embeddings[1:], embeddings * np.nan, embeddings.astype(float), np.array([Touch()])]),
        rewritten(format="other"),
        rewritten(threshold=-1),
        rewritten(digests=["same"] * len(embeddings)),
    ]:
        Path("bank").write_bytes(damaged)
        with pytest.raises(DataError, match="bank is truncated, damaged or not a face bank"):
            read_bank("bank")
    assert not Path("ran").exists()
    Path("bank").write_bytes(rewritten(format_version=2, names=None))
    with pytest.raises(DataError, match=r"version 2\. Upgrade"):
        read_bank("bank")


def test_a_version_1_bank_always_opens_identifies_and_grows():
    """Users keep their banks. Never regenerate the fixture: add one for each new version."""
    shutil.copytree(FIXTURE, "kept")
    identifier = Identifier("kept/people.bank")
    assert identifier.bank.header.names == ["Zoë", "Zoë", "ann", "bob", "bob"]
    assert (identifier.threshold, identifier.bank.header.far) == (0.02, None)
    ann, stranger = identifier(["kept/ann.png", "kept/stranger.png"])
    assert ann == ("ann", pytest.approx(0, abs=1e-5), "ann")  # it is her only enrolled image
    assert stranger.name is None
    photograph("more", ["cy"])
    assert enroll("kept/model.pth.tar", "more", "kept/people.bank").bank.people == ["Zoë", "ann", "bob", "cy"]
