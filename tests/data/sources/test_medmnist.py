import numpy as np
import pytest
from support.formats import write_medmnist

from ssl_toolbox import DataError, build_dataset


@pytest.mark.parametrize(
    ("shape", "rgb", "channels"), [((28, 28), False, 1), ((28, 28), True, 3), ((28, 28, 3), False, 3)]
)
def test_each_split_has_its_pixels_and_labels(tmp_path, shape, rgb, channels):
    arrays = write_medmnist(tmp_path / "set.npz", shape)
    data = build_dataset(dict(type="MedMNIST", file=tmp_path / "set.npz", rgb=rgb))
    assert data.classes == ["0", "1", "2"]
    for split, name in {"labeled": "train", "val": "val", "test": "test"}.items():
        assert data.splits[split].labels.tolist() == arrays[f"{name}_labels"][:, 0].tolist()
        expected = np.broadcast_to(np.atleast_3d(arrays[f"{name}_images"][2]), (28, 28, channels))
        assert np.array_equal(data.splits[split].items[2].permute(1, 2, 0), expected)


def test_volumes_and_other_files_are_refused(tmp_path):
    write_medmnist(tmp_path / "volumes.npz", (28, 28, 28))
    np.savez(tmp_path / "other.npz", features=np.zeros(3))
    for name, message in {"volumes": "holds volumes", "other": "train_images", "absent": "cannot read"}.items():
        with pytest.raises(DataError, match=message):
            build_dataset(dict(type="MedMNIST", file=tmp_path / f"{name}.npz"))
