import torch
import torch.nn.functional as F
from support.embeddings import blobs, rng

from ssl_toolbox.probe.neighbors import exact_nearest, partitioned_nearest


def test_partitioned_search_finds_nearly_all_true_neighbours():
    points = F.normalize(blobs([100] * 60)[0] - 3)
    truth = (points @ points.T).topk(10).indices
    assert torch.equal(exact_nearest(points, points, 10).positions, truth)
    found = partitioned_nearest(points, points, 10, rng())
    assert (found.positions[:, :, None] == truth[:, None]).any(2).float().mean() > 0.97
    torch.testing.assert_close(found.similarities, (points[:, None] * points[found.positions]).sum(2))
