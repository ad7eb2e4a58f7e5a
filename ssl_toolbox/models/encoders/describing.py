"""From a backbone's published files to its `architecture`: what to build, and which pixels it takes."""

from collections.abc import Mapping
from typing import Any

from ssl_toolbox.core.errors import ConfigError, nearest
from ssl_toolbox.models.encoders.origins import Origin

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IDLE_KEYS = ("architectures", "dtype", "torch_dtype", "transformers_version", "transformers_weights")
_BEITS = ("beit", "data2vec-vision")
_FINAL_NORM_IN_CLASSIFIER = ("cvt", "poolformer", "swiftformer")


def describe(origin: Origin, is_stored: bool = False) -> tuple[dict[str, Any], Origin]:
    """The architecture, less the image size, and where its library finds the weights. If it `is_stored`, only that."""
    if not origin.is_folder and "/" not in (name := origin.name.removeprefix("timm/")):
        import timm

        if name in timm.list_pretrained() or name in timm.list_models():
            settings: Any = timm.get_pretrained_cfg(name)
            if origin.revision is None:
                return _describe_timm(name.partition(".")[0], {}, settings.to_dict()), Origin(name)
            if not settings.hf_hub_id:
                raise ConfigError(f"'{name}' is not on the hub, so it has no revisions. Remove '@{origin.revision}'.")
            origin = Origin(settings.hf_hub_id, origin.revision)
        elif name == origin.name:
            match = nearest(name, timm.list_pretrained())
            hint = f"Did you mean '{match}'? " if match else ""
            raise ConfigError(f"no timm model or folder is called '{name}'. {hint}A Hugging Face name is owner/model.")
    config = origin.read_json("config.json")
    if config is None:
        raise FileNotFoundError("it has no config.json")
    if is_stored:
        return {}, origin
    if "architecture" in config:
        arguments, settings = config.get("model_args") or {}, config.get("pretrained_cfg", config)
        if not settings.keys() >= {"mean", "std", "input_size"}:
            raise _undescribed(origin, "mean, std and input_size under pretrained_cfg in its config.json")
        return _describe_timm(config["architecture"], arguments, settings), origin
    return _describe_transformers(origin, config), origin


def plain_image_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that shape an image model built into transformers, without any that could fetch or run code."""
    from transformers.models.auto import modeling_auto as auto

    kind = str(config.get("model_type"))
    known = kind in auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES or kind in auto.MODEL_FOR_BACKBONE_MAPPING_NAMES
    if kind not in auto.MODEL_MAPPING_NAMES or kind.startswith("timm") or not (known or kind.endswith("_vision_model")):
        raise ConfigError(
            f"'{kind}' is not an image backbone built into transformers, and code that comes with a model is never "
            "run. Choose another, such as facebook/dinov2-small."
        )
    return {
        key: value
        for key, value in config.items()
        if not (key.startswith("_") or key.endswith("implementation") or key in _IDLE_KEYS or isinstance(value, dict))
    }


def _describe_timm(name: str, arguments: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "library": "timm",
        "name": name,
        "arguments": arguments,
        "fixed_size": bool(settings.get("fixed_input_size")) or "img_size" in arguments,
        "native_size": settings["input_size"][-1],
        "mean": settings["mean"],
        "std": settings["std"],
    }


def _describe_transformers(origin: Origin, config: dict[str, Any]) -> dict[str, Any]:
    saved_as = "".join(config.get("architectures") or ())
    if "vision_config" in config:  # of an image-text model, only the image tower
        config = {**config["vision_config"], "model_type": f"{config['model_type']}_vision_model"}
    config = plain_image_config(config)
    kind = config["model_type"]
    if kind in _BEITS and saved_as.endswith("ForMaskedImageModeling"):
        config["use_mean_pooling"] = False  # whatever it says, its final norm was trained on each token
    norm_comes_late = kind in _FINAL_NORM_IN_CLASSIFIER or (kind in _BEITS and config.get("use_mean_pooling", True))
    norm_is_saved = saved_as.endswith(("ForImageClassification", "BeitModel"))

    processor = _processor(origin)
    if processor.get("do_flip_channel_order"):
        raise ConfigError(f"the backbone '{origin.name}' does not take RGB pixels. Use its timm version.")
    size = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = size or processor.get("size") or config.get("image_size", 224)
    mean, std = _normalization(processor, kind)
    return {
        "library": "transformers",
        "config": config,
        "native_size": size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size,
        "mean": mean,
        "std": std,
        **({"classifier_input": True} if norm_comes_late and norm_is_saved else {}),
    }


def _processor(origin: Origin) -> dict[str, Any]:
    """The image processor's settings. Saved together with a tokenizer, they are part of another file."""
    processor = origin.read_json("preprocessor_config.json")
    if processor is None:
        processor = (origin.read_json("processor_config.json") or {}).get("image_processor")
    if processor is None:
        raise _undescribed(origin, "image_mean and image_std, for pixels from 0 to 1, in a preprocessor_config.json")
    return processor


def _undescribed(origin: Origin, keys: str) -> ConfigError:
    copy = "" if origin.is_folder else f"Run `hf download {origin.name} --local-dir FOLDER`, and use that folder. "
    return ConfigError(f"the backbone '{origin.name}' does not say how its pixels are normalised. {copy}Give {keys}.")


def _normalization(processor: Mapping[str, Any], kind: str) -> tuple[list[float], list[float]]:
    """All of the processor's steps as one mean and standard deviation, for pixels between 0 and 1."""
    given_mean = _per_channel(processor.get("image_mean", _IMAGENET_MEAN))
    given_std = _per_channel(processor.get("image_std", _IMAGENET_STD))
    mean, std = (given_mean, given_std) if processor.get("do_normalize", True) else ([0.0] * 3, [1.0] * 3)
    rescales = processor.get("do_rescale", True)
    if rescales and processor.get("rescale_offset"):
        mean = [value + 1 for value in mean]
    white = 255 * (processor.get("rescale_factor", 1 / 255) if rescales else 1)
    if abs(white - 1) > 1e-3:
        mean, std = [value / white for value in mean], [value / white for value in std]
    if processor.get("include_top", kind == "efficientnet"):  # it divides once more, as Keras did
        std = [value * again for value, again in zip(std, given_std, strict=True)]
    return mean, std


def _per_channel(values: Any) -> list[float]:
    return list(values) if isinstance(values, list | tuple) else [values] * 3
