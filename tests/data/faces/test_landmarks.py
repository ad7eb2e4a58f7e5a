import numpy as np
import pytest
from PIL import Image

from ssl_toolbox import DataError, UserError, build_dataset, pack
from ssl_toolbox.data.faces.alignment import align, similarity
from ssl_toolbox.data.faces.landmarks import read_landmarks

ARCFACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])
TURN = 1.5 * np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
POINTS = ARCFACE @ TURN + [60, 10]
CELLS = "\t".join(str(round(value)) for value in POINTS.ravel())


def ramps():
    """Red is each pixel's x, and green its y."""
    y, x = np.mgrid[:256, :256]
    return Image.fromarray(np.stack([x, y, np.full_like(x, 200)], 2).astype(np.uint8))


def test_the_similarity_is_the_least_squares_one():
    points = POINTS + np.random.default_rng(0).normal(0, 4, (5, 2))
    equations = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    factor, shift = similarity(points, ARCFACE)
    expected = np.linalg.lstsq(np.array(equations), ARCFACE.ravel())[0]
    np.testing.assert_allclose([factor.real, factor.imag, shift.real, shift.imag], expected)


@pytest.mark.parametrize("size", [112, 28])
def test_each_aligned_pixel_comes_from_where_the_transform_says(size):
    y, x = np.mgrid[:size, :size]
    expected = np.stack([x, y], 2) * 112 / size @ TURN + [60, 10]
    errors = np.asarray(align(ramps(), POINTS, size))[..., :2] - expected
    assert abs(errors).max() <= 1
    assert abs(errors.mean((0, 1))).max() < 0.55  # Pillow rounds down


def test_the_border_fades_to_black():
    blue = np.asarray(align(ramps(), ARCFACE - [2.5, 0]))[50, :4, 2]
    assert abs(blue - np.array([0, 0, 100, 200])).max() <= 1


@pytest.fixture
def listing(tmp_path):
    for name in ("a b.png", "c.png"):
        ramps().save(tmp_path / name)
    (tmp_path / "list.txt").write_text(f"a b.png\t10\t{CELLS}\nc.png\t9\t{CELLS}\nc.png\t10\t{CELLS}\n")
    return tmp_path / "list.txt"


def test_a_list_is_aligned_alike_when_loaded_and_when_packed(listing, tmp_path):
    listed = build_dataset(dict(type="LandmarkList", train=str(listing)))
    packed = build_dataset(dict(type="RecordIO", root=str(pack(listing, tmp_path / "out", align=True, lossless=True))))
    assert listed.classes == packed.classes == ["9", "10"]
    assert [data.splits["labeled"].labels.tolist() for data in (listed, packed)] == [[1, 0, 1], [0, 1, 1]]
    face = listed.splits["labeled"].item(0)
    assert abs(np.array(face.getpixel((56, 72))[:2]) - POINTS[2]).max() < 2
    assert face.tobytes() == packed.splits["labeled"].item(0).tobytes()
    assert build_dataset(dict(type="LandmarkList", train=str(listing), min_images=2)).classes == ["10"]

    with pytest.raises(UserError, match="or --no-align"):
        pack(listing, tmp_path / "whole")
    pack(listing, tmp_path / "whole", align=False)
    assert (tmp_path / "whole/property").read_text() == "2,256,256"
    with pytest.raises(UserError, match="--align needs a landmark list"):
        pack(tmp_path, tmp_path / "other", align=True)


def test_a_correction_reaches_one_face_of_a_photo(listing, tmp_path):
    (tmp_path / "answers.csv").write_text("path,label\nc.png#2,drop\na b.png,9\n")
    data = build_dataset(dict(type="LandmarkList", train=str(listing), corrections=str(tmp_path / "answers.csv")))
    kept = data.splits["labeled"]
    assert [kept.name(n) for n in range(len(kept))] == [f"{tmp_path}/a b.png", f"{tmp_path}/c.png#1"]
    assert kept.labels.tolist() == [0, 0]


def test_headings_may_order_the_coordinates_and_a_wrong_order_is_noticed(listing, warnings_logged):
    row = "c.png,ann," + ",".join(map(str, POINTS.T.ravel()))
    listing.write_text(f"path,person,x1,x2,x3,x4,x5,y1,y2,y3,y4,y5\n{row}\n")
    records, landmarks = read_landmarks(listing)
    assert (records[0].label, landmarks.tolist(), warnings_logged()) == ("ann", [POINTS.tolist()], "")
    listing.write_text(row)
    with pytest.raises(DataError, match="most landmarks are unlike a face"):
        read_landmarks(listing)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"c.png\t{CELLS}", "line 2: 10 values follow the path"),
        (f"c.png\t1\t{CELLS}\t0.9", "line 2: 12 values follow the path"),
        (f"c.png\t1\t{CELLS}x", "line 2: '[0-9]+x' is not a coordinate"),
        ("c.png" + "\t0" * 11, "line 2: the landmarks span no face"),
        (f"d.png\t1\t{CELLS}", "line 2: there is no file 'd.png'"),
    ],
)
def test_a_bad_line_is_named(listing, line, message):
    listing.write_text(f"c.png\t1\t{CELLS}\n{line}\n")
    with pytest.raises(DataError, match=message):
        read_landmarks(listing)
