"""The built-in entries of `DATASETS`, one file per format. Each is a function that returns a `Source`."""

from ssl_toolbox.data.sources import (  # noqa: F401 (they register themselves)
    cifar,
    digit_pairs,
    digits,
    features,
    image_folder,
    image_list,
    landmark_list,
    medmnist,
    mnist,
    recordio,
    stl10,
    web_noise,
)
