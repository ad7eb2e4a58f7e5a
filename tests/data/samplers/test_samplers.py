import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
from support.goldens import identity_case
from support.harness import batch_of, leaf, tiny

import ssl_toolbox
from ssl_toolbox import SAMPLERS, ConfigError, Output, Scores, build_trainer
from ssl_toolbox.core.distributed import collectives

BY_IDENTITY = ["rand.id", "imp", "dop"]


def sampler(name, labels, batch_size, seed=0, **keys):
    return SAMPLERS.build(dict(type=name, **keys), labels=torch.as_tensor(labels), batch_size=batch_size, seed=seed)


def labels_with(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def shares(drawer, draws, length, of=lambda positions: positions):
    """The share of batches in which each value occurs."""
    return sum(np.bincount(np.unique(of(drawer.draw(n))), minlength=length) for n in range(draws)) / draws


@pytest.mark.parametrize("name", BY_IDENTITY)
def test_batches_are_whole_distinct_identities_and_skip_empty_classes(name):
    sizes = [0, 1, 3, 0, 4, 5, 9, 30, 0, 2]
    labels = labels_with(sizes)
    drawer, rng = sampler(name, labels, 20), np.random.default_rng(1)
    for number in range(60):
        rows = drawer.draw(number).reshape(5, 4)
        assert (labels[rows] == labels[rows[:, :1]]).all()
        assert len(set(labels[rows[:, 0]])) == 5
        assert [len(set(row)) for row in rows] == [min(4, sizes[labels[row[0]]]) for row in rows]
        if drawer.lag is not None:  # for dop, these name empty classes too, and some beyond the last label
            drawer.update(rows.ravel(), rng.integers(12, size=20))
    assert drawer.metrics() == {"explored": 1.0}


@pytest.mark.parametrize("name", [*BY_IDENTITY, "rand.img"])
def test_a_draw_depends_on_its_number_and_the_seed(name):
    labels = labels_with([6] * 50)
    used = sampler(name, labels, 16)
    first = used.draw(0)
    assert used.metrics() == {"explored": len(set(labels[first])) / 50}
    assert used.draw(5).tolist() == sampler(name, labels, 16).draw(5).tolist()
    assert first.tolist() not in (used.draw(1).tolist(), sampler(name, labels, 16, seed=1).draw(0).tolist())


def test_rand_id_is_uniform_over_identities_and_within_them():
    sizes = np.array([1, 2, 5, 12])
    labels = labels_with(sizes)
    drawer = sampler("rand.id", labels, 6, images_per_identity=3)
    expected = 0.5 * np.minimum(1, 3 / sizes[labels])
    np.testing.assert_allclose(shares(drawer, 1500, 20), expected, atol=0.045)


def test_rand_img_is_uniform_over_images():
    drawn = sampler("rand.img", labels_with([1, 9]), 20_000).draw(0)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, 0.1, atol=0.01)


@pytest.mark.parametrize("name", BY_IDENTITY)
def test_too_few_identities_repeat_evenly(name, warnings_logged):
    labels = labels_with([20] * 10)
    counts = Counter(labels[sampler(name, labels, 64).draw(0)].tolist())
    assert sorted(counts.values()) == [4] * 4 + [8] * 6
    assert "room for 16 identities and the data has 10" in warnings_logged()


@pytest.mark.parametrize(("ranks", "batch_size", "share"), [(1, 10, 10), (2, 12, 6)])
def test_an_identity_is_never_split(monkeypatch, ranks, batch_size, share):
    monkeypatch.setattr(collectives, "world_size", lambda: ranks)
    with pytest.raises(ConfigError, match=f"batches of {share} images.*images_per_identity, 4"):
        sampler("dop", labels_with([5] * 9), batch_size)


@pytest.mark.parametrize("name", [*BY_IDENTITY, "rand.img"])
def test_a_step_allocates_nothing_the_size_of_the_data(name):
    drawer = sampler(name, np.arange(300_000), 64)
    drawer.draw(0)
    tracemalloc.start()
    positions = drawer.draw(1)
    if drawer.lag is not None:
        drawer.update(positions, positions[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_dop_update_matches_the_reference():
    case = identity_case("dop_update")
    logits, labels = leaf(case["inputs"]["logits"]), case["inputs"]["labels"]
    drawer = sampler("dop", np.arange(7), 4)
    drawer.table[:] = case["inputs"]["table_before"]
    signal = drawer.signal(Scores(Output(logits, logits), batch_of(logits, labels=labels), None, None))
    drawer.update(np.array(labels), signal.numpy())
    assert drawer.table.tolist() == case["expected"]["table_after"]
    assert logits.equal(leaf(case["inputs"]["logits"]))


def test_dop_follows_six_chains_for_three_hops():
    count = 100_000
    drawer = sampler("dop", np.arange(count), 27, images_per_identity=1)
    drawer.update(np.arange(count), (np.arange(count) + 7) % count)
    drawn = drawer.draw(0)
    assert (np.diff(drawn[:24].reshape(6, 4)) % count == 7).all()
    assert (np.diff(drawn) % count == 7).sum() == 18


def test_dop_fills_up_when_chains_close_on_themselves():
    drawer = sampler("dop", np.arange(1000), 9, images_per_identity=1)
    drawer.update(np.arange(1000), np.arange(1000) ^ 1)
    drawn = drawer.draw(0).tolist()
    assert len(set(drawn)) == 9
    assert (drawn[1], drawn[3]) == (drawn[0] ^ 1, drawn[2] ^ 1)


def test_imp_scores_are_a_running_mean_of_finite_norms():
    drawer = sampler("imp", [0, 0, 1, 1], 2, images_per_identity=2)
    drawer.update(np.array([0, 2, 3]), np.array([10.0, np.nan, 0.0]))
    np.testing.assert_allclose(drawer.scores, [0.9 * 1.6 + 1, 1.6, 1.6, 0.9 * 1.6])


def test_imp_draws_in_proportion_to_scores():
    drawer, scores = sampler("imp", [2, 0, 4, 2, 4], 1, images_per_identity=1, momentum=0), np.array([1.0, 2, 3, 4, 10])
    drawer.update(np.arange(5), scores)
    np.testing.assert_allclose(shares(drawer, 2000, 5), scores / 20, atol=0.03)


def test_imp_draws_identities_without_replacement():
    drawer = sampler("imp", [0, 1, 2], 2, images_per_identity=1, momentum=0)
    drawer.update(np.arange(3), np.array([1e30, 1, 3]))
    np.testing.assert_allclose(shares(drawer, 800, 3), [1, 0.25, 0.75], atol=0.05)


def test_dop_mining_hands_its_keys_to_the_sampler():
    trainer = build_trainer(dict(type="DOPMining", images_per_identity=2, lag=0))
    assert trainer.sampler == dict(type="dop", images_per_identity=2, lag=0)
    with pytest.raises(ConfigError, match=r"train\.trainer\.sampler: DOPMining sets the sampler"):
        build_trainer(dict(type="DOPMining", sampler="rand.id"))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("name", "learnt"), [("dop", "table"), ("imp", "scores")])
def test_a_run_is_the_same_after_resume_and_with_workers(tmp_path, name, learnt):
    def run(folder, workers, lag=3, resume=False):
        trainer = dict(type="Classifier", sampler=dict(type=name, images_per_identity=2, lag=lag))
        data = dict(num_workers=workers, labeled_pipelines=[[dict(type="RandomInvert")]])
        cfg = tiny(data=data, train=dict(total_steps=16, eval_step=8, trainer=trainer))
        ssl_toolbox.train(cfg, tmp_path / folder, resume=resume)
        stored = torch.load(tmp_path / folder / "checkpoint.pth.tar")
        return stored["state_dict"] | stored["streams"]["labeled"]["sampler"]

    whole = run("whole", 0)
    halfway = tmp_path / "whole" / "checkpoint_00000008.pth.tar"
    torch.testing.assert_close(run("workers", 2), whole, rtol=0, atol=0)
    torch.testing.assert_close(run("resumed", 0, resume=halfway), whole, rtol=0, atol=0)
    resumed = run("both", 2, resume=tmp_path / "workers" / halfway.name)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not run("feedback too late", 0, lag=16)[learnt].equal(whole[learnt])
