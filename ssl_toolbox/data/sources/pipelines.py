"""The pipelines that a source proposes when the config gives none. They are plain config entries."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Specs = list[dict[str, Any]]


class ImageFormat(NamedTuple):
    """What a pretrained model takes. Without a `size`, it takes any size, and grey images too."""

    size: int | None
    mean: Sequence[float]
    std: Sequence[float]

    def adapted(self, pipelines: Mapping[str, Any], size: Sequence[int] | None, is_grey: bool) -> dict[str, Any]:
        """A source's `pipelines`, whose views have that `size` if it is known, with their ends replaced."""
        if is_grey and len(self.mean) == 3 and not self.size:
            return dict(pipelines)
        end: Specs = [dict(type="Grayscale", num_output_channels=3)] * (is_grey and len(self.mean) == 3)
        if self.size and size != [self.size] * 2:
            end.append(dict(type="Resize", size=[self.size] * 2, interpolation="bicubic"))
        end += [dict(type="ToTensor"), dict(type="Normalize", mean=list(self.mean), std=list(self.std))]

        def view(steps: Sequence[Any]) -> list[Any]:
            kinds = (step.get("type") if isinstance(step, Mapping) else step for step in steps)
            return [
                step for step, kind in zip(steps, kinds, strict=True) if kind not in ("ToTensor", "Normalize")
            ] + end

        return {key: view(own) if key == "eval_pipeline" else list(map(view, own)) for key, own in pipelines.items()}


def default_pipelines(
    mean: Sequence[float],
    std: Sequence[float],
    *,
    weak: Specs,
    strong: Specs,
    second_strong: Specs | None = None,
    evaluation: Specs | None = None,
) -> dict[str, Any]:
    """`Source.pipelines` from each view's augmentation. Labelled images get the weak one; every view is normalised."""

    def view(augmentation: Specs) -> Specs:
        return [*augmentation, dict(type="ToTensor"), dict(type="Normalize", mean=list(mean), std=list(std))]

    return {
        "labeled_pipelines": [view(weak)],
        "unlabeled_pipelines": [view(weak), view(strong), view(second_strong or strong)],
        "eval_pipeline": view(evaluation or []),
    }


def benchmark_pipelines(size: int, mean: Sequence[float], std: Sequence[float], *, flip: bool = True) -> dict[str, Any]:
    """For square images of one size: FixMatch's weak and strong views, and CoMatch's second strong one."""
    shift = dict(type="RandomCrop", size=size, padding=size // 8, padding_mode="reflect")
    return _fixmatch_pipelines(size, mean, std, flip, crop=shift, evaluation=[])


def photo_pipelines(size: int, *, grayscale: bool, flip: bool) -> dict[str, Any]:
    """The same views for images of any size and shape, with ImageNet's statistics."""
    mean, std = ([0.449], [0.226]) if grayscale else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    crop = dict(type="RandomResizedCrop", size=size, scale=[0.5, 1.0])
    centre = [dict(type="Resize", size=size), dict(type="CenterCrop", size=size)]
    return _fixmatch_pipelines(size, mean, std, flip, crop=crop, evaluation=centre)


def face_pipelines(size: int | Sequence[int], *, grayscale: bool, flip: bool) -> dict[str, Any]:
    """For aligned faces, as InsightFace treats them: values from -1 to 1, and no crop that would undo the alignment."""
    halves, shape = [0.5] * (1 if grayscale else 3), [size, size] if isinstance(size, int) else list(size)
    resize = dict(type="Resize", size=shape)
    weak: Specs = [resize, dict(type="RandomHorizontalFlip", p=0.5)] if flip else [resize]
    strong = [*weak, dict(type="RandAugmentMC", n=2, m=10, cutout=min(shape) // 2)]
    return default_pipelines(halves, halves, weak=weak, strong=strong, evaluation=[resize])


def _fixmatch_pipelines(
    size: int, mean: Sequence[float], std: Sequence[float], flip: bool, crop: dict[str, Any], evaluation: Specs
) -> dict[str, Any]:
    mirror: Specs = [dict(type="RandomHorizontalFlip", p=0.5)] if flip else []
    in_colour = len(mean) == 3
    jitter = dict(
        type="ColorJitter", brightness=0.4, contrast=0.4, **(dict(saturation=0.4, hue=0.1) if in_colour else {})
    )
    return default_pipelines(
        mean,
        std,
        weak=[*mirror, crop],
        strong=[*mirror, crop, dict(type="RandAugmentMC", n=2, m=10, cutout=size // 2)],
        second_strong=[
            dict(type="RandomResizedCrop", size=size, scale=[0.2, 1.0]),
            *mirror,
            dict(type="RandomApply", transforms=[jitter], p=0.8),
            *([dict(type="RandomGrayscale", p=0.2)] if in_colour else []),
        ],
        evaluation=evaluation,
    )
