"""A checkpoint as one ONNX file that a program without this package can use. `docs/formats.md` defines it."""

import importlib.util
import inspect
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from ssl_toolbox.core import versions
from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.errors import CheckpointError, ConfigError, on_one_line
from ssl_toolbox.core.extras import install_advice
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.data.pipeline import Pipeline
from ssl_toolbox.data.preprocessing import COLLATED
from ssl_toolbox.deploy.calibrating import Calibration
from ssl_toolbox.deploy.example_inputs import example_batches
from ssl_toolbox.deploy.graph_inputs import ImageInputs, TensorInputs
from ssl_toolbox.deploy.image_files import Images
from ssl_toolbox.deploy.quantizing import MAX_CHANGED, Changes, changes_between, quantized
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.models import Network
from ssl_toolbox.models.stored import is_multi_label, stored_network

logger = logging.getLogger(__name__)

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_INPUT, _OUTPUTS = "input", ("probabilities", "logits", "features")
_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)
_TOLERANCE = 1e-3  # of an output's largest value


def export(
    checkpoint: str | Path,
    out: str | Path | None = None,
    *,
    cfg: ConfigSource | None = None,
    int8: bool = False,
    images: Images | None = None,
    max_changed: float | None = None,
) -> Path:
    """Writes the ONNX file, once onnxruntime has reproduced the model's answers with it, and returns its path.

    Args:
        checkpoint: a checkpoint or a run folder.
        out: by default model.onnx in a run folder, or else the checkpoint's name with .onnx; for int8, .int8.onnx.
        cfg: the run's config, needed only for a run with plugins.
        int8: quantise the trunk, which makes it a quarter of the size and faster on a CPU.
        images: files, folders or lists to calibrate and check int8 on; by default the run's own data.
        max_changed: the percentage of answers that int8 may change; by default 3.
    """
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise ConfigError(f"export needs {', '.join(missing)}. {install_advice('onnx')}")
    if not int8 and (images is not None or max_changed is not None):
        raise ConfigError("is for --int8. Add that, or remove this.", "--max-changed" if images is None else "--images")
    if max_changed is not None and not 0 <= max_changed <= 100:
        raise ConfigError(f"got {max_changed}, but it should be a percentage from 0 to 100.", "--max-changed")
    target = _target(Path(checkpoint).expanduser(), out, ".int8.onnx" if int8 else ".onnx")
    with transcript(), opened(checkpoint, cfg) as (stored, config):
        network, multi_label = stored_network(stored, config), is_multi_label(stored)
        shape = stored["model_context"]["input_shape"]
        if (described := stored["preprocessing"]).get("collated"):
            raise ConfigError(f"export needs inputs of one shape, but {COLLATED}")
        inputs = ImageInputs(described, shape) if described["mode"] else TensorInputs(described, shape, network)
        graph_of = partial(_Graph, network, Calibration.of(stored), multi_label)
        examples = example_batches(config, images, inputs.prepare, bool(described["mode"])) if int8 else None
        with atomic_write(target) as file:
            metadata = {"classes": stored["classes"], "multi_label": multi_label, "preprocessing": inputs.description}
            if (negative := Calibration.of(stored).negative) is not None:
                metadata["negative"] = stored["classes"][negative]
            model = _convert(graph_of(inputs.in_graph), inputs.examples(_TRACED_BATCH)[0], metadata)
            verdict = f"onnxruntime agrees with it to {_check(model, graph_of(), inputs):.0e}"
            if examples:
                limit = MAX_CHANGED if max_changed is None else max_changed
                model, changes = _in_int8(model, *examples, multi_label, limit)
                verdict = f"On other samples than it was calibrated on, int8 changes {changes}"
            file.write(model)
        if own := [step["config"]["type"] for step in inputs.description["steps"] if step["op"] == "transform"]:
            logger.warning("A program that uses the file must reproduce these transforms: %s.", ", ".join(own))
        logger.info("Wrote %s (%.1f MB). %s.", target, len(model) / 1e6, verdict)
    return target


class _Graph(nn.Module):
    """What the file computes. With `scaling`, it takes 8-bit images laid out as decoders give them."""

    def __init__(
        self, network: Network, calibration: Calibration, multi_label: bool, scaling: Pipeline | None = None
    ) -> None:
        super().__init__()
        self.network, self.calibration, self.multi_label = network, calibration, multi_label
        self.scaling, self.generator = scaling, torch.Generator()
        self.outputs = _OUTPUTS if calibration.ood_detector is None else (*_OUTPUTS, "unknown_score")
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        if self.scaling:
            inputs = self.scaling.finish(inputs.permute(0, 3, 1, 2), self.generator)
        return tuple(each for each in self.calibration(self.network, inputs, self.multi_label) if each is not None)


def _target(checkpoint: Path, out: str | Path | None, suffix: str) -> Path:
    if out is None and checkpoint.is_dir():
        return checkpoint / f"model{suffix}"
    if out is None:
        return checkpoint.with_name(f"{Path(checkpoint.name.removesuffix('.tar')).stem}{suffix}")
    if Path(out).suffix.lower() != ".onnx":
        raise ConfigError(f"got {out}, but it should be a file whose name ends in .onnx.", "--out")
    return Path(out).expanduser()


def _convert(graph: _Graph, example: Tensor, metadata: Mapping[str, Any]) -> bytes:
    with _quiet_exporter(), _symbolic_len(graph.network), _as_refusal("torch cannot export the model"), torch.no_grad():
        model = versions.onnx_model(graph, example, _INPUT, graph.outputs)
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of this computer
        node.ClearField("doc_string")
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with _as_refusal("the model does not fit into one ONNX file, whose limit is 2 GB"):
        return model.SerializeToString()


def _check(model: bytes, reference: _Graph, inputs: ImageInputs | TensorInputs) -> float:
    """The largest relative difference from the network behind the whole pipeline, at batch sizes not traced."""
    session, errors = _session(model), []
    for count in _CHECKED_BATCHES:
        given, finished = inputs.examples(count)
        with _as_refusal(f"the exported model fails on a batch of {count}"):
            answers = session.run(reference.outputs, {_INPUT: given.numpy()})
        for name, answer, expected in zip(reference.outputs, answers, reference(finished), strict=True):
            difference = abs(answer - expected.detach().numpy()).max() if answer.shape == expected.shape else np.inf
            errors.append(float(difference) / max(1.0, expected.abs().max().item()))
            if not errors[-1] <= _TOLERANCE:
                raise CheckpointError(
                    f"the exported model's {name} differ from the checkpoint's by {difference:.2g} on a batch of "
                    f"{count}, so nothing was written. Check that the model and the evaluation pipeline are not random."
                )
    return max(errors)


def _in_int8(
    model: bytes, calibration: list[Tensor], check: list[Tensor], multi_label: bool, limit: float
) -> tuple[bytes, Changes]:
    exact = _session(model)
    calibrated_on, checked_on = ([{_INPUT: batch.numpy()} for batch in batches] for batches in (calibration, check))
    with _as_refusal("onnxruntime cannot turn the model into int8"), warnings.catch_warnings(action="ignore"):
        small = quantized(model, calibrated_on).SerializeToString()
        changes = changes_between(exact, _session(small), checked_on, multi_label)
    if changes.worst_percentage > limit:
        remedy = "distill into a plain convolutional student such as a ResNet, which suffers least"
        if not changes.surely_exceeds(limit):
            remedy = "give more --images, as chance could explain this"
        raise CheckpointError(
            f"int8 changes {changes}. The limit is {limit:g}%, so nothing was written. Export without --int8, raise "
            f"--max-changed, or {remedy}."
        )
    return small, changes


def _session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    with _as_refusal("onnxruntime cannot load the exported model"):
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@contextmanager
def _symbolic_len(network: Network) -> Iterator[None]:
    """Python's `len` must return an int, so a model that calls it on a batch would be exported for one batch size.

    As `torch.fx.wrap` does, this shadows it for a while in the files that define the model.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    kinds = {kind for part in network.modules() for kind in type(part).__mro__ if issubclass(kind, nn.Module)}
    with ExitStack() as patches:
        for file in set(map(inspect.getmodule, kinds)):
            if file and not file.__name__.startswith("torch."):
                patches.enter_context(mock.patch.object(file, "len", length, create=True))
        yield


@contextmanager
def _as_refusal(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the exporter, protobuf and onnxruntime each have errors of their own
        detail = on_one_line(error.__cause__ or error)
        raise CheckpointError(
            f"{problem}: {detail}. Nothing was written. Set SSL_TOOLBOX_DEBUG=1 for the whole error."
        ) from error


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hides its notes on its own internals. The check against onnxruntime says whether it worked."""
    levels = {each: each.level for each in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    try:
        for each in levels:
            each.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for each, level in levels.items():
            each.setLevel(level)
