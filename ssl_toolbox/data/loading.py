"""From sample positions to augmented batches on the device."""

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.errors import DataError, keys_under
from ssl_toolbox.core.inputs import Inputs, concatenate_padded, map_inputs
from ssl_toolbox.core.seeds import generator_for, seeded
from ssl_toolbox.core.transfer import to_device, to_device_meanwhile
from ssl_toolbox.data.pipeline import Pipeline
from ssl_toolbox.data.samples import Collate, Samples, unpacked
from ssl_toolbox.data.workers import in_workers

RESIDENT_BYTES = 2**30


class Request(NamedTuple):
    """One batch to load. All its randomness comes from `seed`, so it is the same whichever worker loads it."""

    positions: Tensor
    seed: int = 0


def requests_for(positions: Tensor, batch_size: int) -> list[Request]:
    """One ordered pass. Each batch is a copy, since a view would take all of `positions` with it to a worker."""
    return [Request(batch.clone(), number) for number, batch in enumerate(positions.split(batch_size))]


class Decoded(NamedTuple):
    request: Request
    views: list[Inputs]
    extras: dict[str, Tensor]


class Loader:
    """Loads batches of one split, with one view for each of `pipelines`, which are named by their config keys.

    The batches lack the extras that are `withheld`.
    """

    def __init__(
        self,
        samples: Samples,
        pipelines: Sequence[tuple[str, Sequence[Spec]]],
        split: str,
        device: torch.device,
        workers: int = 0,
        withheld: Collection[str] = (),
        collate: Collate | None = None,
    ) -> None:
        self.withheld, self.collate = withheld, collate
        self.samples, self.split, self.device, self.workers = samples, split, device, workers
        stacked = isinstance(samples.items, Tensor) and collate is None
        self.pipelines = [build_pipeline(specs, stacked, key) for key, specs in pipelines]
        self._resident: Tensor | None = None
        if isinstance(samples.items, Tensor) and not any(pipeline.per_image for pipeline in self.pipelines):
            self.workers = 0  # there is nothing to decode
            if device.type != "cpu" and samples.items[0].nbytes * len(samples) <= RESIDENT_BYTES:
                self._resident = samples.items[samples.rows].to(device)

    def load(self, request: Request) -> Batch:
        """One batch, in this process."""
        return self._finish(self._decode(request))

    def example(self) -> Batch:
        """The first and the last sample, to try a model on."""
        return self.load(Request(torch.tensor([0, len(self.samples) - 1])))

    def batches(self, requests: Iterable[Request], ahead: int | None = None) -> Generator[Batch, None, None]:
        """The batches in order. Workers never look at more than `ahead` requests beyond the one being returned."""
        workers = self.workers if ahead is None else min(self.workers, ahead)
        if not workers:
            yield from map(self.load, requests)
            return
        # Without the labels: a tensor that is sent moves to shared memory, and NumPy's views of it then hold garbage.
        inputs = Samples(self.samples.items, names=self.samples.names, rows=self.samples.rows.clone())
        decode, prefetch = (
            _Decoder(inputs, self.pipelines, self.collate).decode,
            2 if ahead is None else min(2, ahead // workers),
        )
        with closing(in_workers(decode, requests, workers, prefetch, self.device.type == "cuda")) as decoded:
            yield from map(self._finish, decoded)

    def _decode(self, request: Request) -> Decoded:
        if self._resident is not None:
            items = self._resident[to_device(request.positions, self.device)]
            return Decoded(request, [items] * len(self.pipelines), {})
        return _Decoder(self.samples, self.pipelines, self.collate).decode(request)

    def _finish(self, decoded: Decoded) -> Batch:
        positions, generator = decoded.request.positions, generator_for(decoded.request.seed, "batched")
        extras = {name: values[positions] for name, values in self.samples.extras.items()} | decoded.extras
        extras = {name: values for name, values in extras.items() if name not in self.withheld}
        copies = {id(view): view for view in decoded.views}  # the views of stacked images start as one tensor
        copies = {
            key: map_inputs(partial(to_device_meanwhile, device=self.device), view) for key, view in copies.items()
        }
        views = [
            pipeline.finish(map_inputs(_computable, copies[id(view)]), generator)
            for pipeline, view in zip(self.pipelines, decoded.views, strict=True)
        ]
        batch = Batch(views, self.samples.labels[positions], positions, extras, self.split)
        return batch.map(lambda tensor: to_device(tensor, self.device))


def _computable(view: Tensor) -> Tensor:
    return view.float() if view.dtype == torch.float16 else view  # a storage type only


def build_pipeline(specs: Sequence[Spec], stacked: bool, key: str) -> Pipeline:
    with keys_under(key):
        return Pipeline(specs, stacked)


def stack_prepared(images: Sequence[Tensor], names: Sequence[str]) -> Tensor:
    for image, name in zip(images, names, strict=True):
        if image.shape != images[0].shape:
            raise DataError(
                f"{names[0]} comes out of its pipeline with shape {tuple(images[0].shape)} but {name} with "
                f"{tuple(image.shape)}. Add a crop or a Resize to (height, width), so that they can be batched."
            )
    return torch.stack(list(images))


class _Decoder:
    """The part of loading that can run in a worker."""

    def __init__(self, samples: Samples, pipelines: Sequence[Pipeline], collate: Collate | None) -> None:
        self.samples, self.pipelines, self.collate = samples, pipelines, collate

    def decode(self, request: Request) -> Decoded:
        samples, positions = self.samples, request.positions.tolist()
        extras: dict[str, Tensor] = {}
        items: Any = samples.items[samples.rows[request.positions]] if isinstance(samples.items, Tensor) else None
        if not any(pipeline.per_image for pipeline in self.pipelines):
            return Decoded(request, [items] * len(self.pipelines), extras)
        names = [samples.name(position) for position in positions]
        with seeded(request.seed):
            if items is None:
                items, others = zip(*(unpacked(samples.item(position)) for position in positions), strict=True)
                extras = {name: torch.stack([torch.as_tensor(each[name]) for each in others]) for name in others[0]}
            prepared = [[each.prepare(item) for item in items] if each.per_image else items for each in self.pipelines]
            if self.collate or not isinstance(prepared[0][0], Tensor):
                return Decoded(request, self._collated(prepared), extras)
        return Decoded(request, [stack_prepared(v, names) if isinstance(v, list) else v for v in prepared], extras)

    def _collated(self, views: Sequence[Sequence[Any]]) -> list[Inputs]:
        """The views are collated together, so that they have one length and can share a pass."""
        count, items = len(views[0]), [item for view in views for item in view]
        whole = (self.collate or _padded)(items)
        tensors = list(whole.values()) if isinstance(whole, Mapping) else [whole]
        if not tensors or not all(isinstance(each, Tensor) and each.shape[:1] == (len(items),) for each in tensors):
            raise DataError("the source's collate must return a tensor, or a dict of them, with a row for each input.")
        return [map_inputs(itemgetter(slice(start, start + count)), whole) for start in range(0, len(items), count)]


def _padded(items: list[Any]) -> Inputs:
    try:
        return concatenate_padded([{name: torch.as_tensor(item[name])[None] for name in items[0]} for item in items])
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise DataError(
            f"inputs of the type {type(items[0]).__name__} cannot be batched ({error}). Give images, tensors, or dicts "
            "with the same tensors in each, or else give the Source a collate function."
        ) from error
