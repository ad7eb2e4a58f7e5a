"""An ONNX model with its trunk in int8 (Jacob et al., 2018, arXiv 1712.05877), and how many answers that changes."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from ssl_toolbox.probe.intervals import wilson
from ssl_toolbox.probe.ood_detector import UNKNOWN

MAX_CHANGED = 3.0
"""The percentage of answers that may change, unless the user says otherwise."""
_PRODUCTS = ("MatMul", "Gemm")
_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "MaxPool", "Add")

Feed = dict[str, np.ndarray]


class Changes(NamedTuple):
    """Of so many inputs, how many got another label, and how many another verdict on whether they are unknown."""

    checked: int
    labels: int
    unknown: int | None

    @property
    def worst_percentage(self) -> float:
        return 100 * max(self.labels, self.unknown or 0) / self.checked

    def surely_exceeds(self, percentage: float) -> bool:
        return 100 * self._interval(self.worst_percentage / 100)[0] > percentage

    def _interval(self, share: float) -> list[float]:
        return [float(bound.clamp(0, 1)) for bound in wilson(torch.tensor(share), torch.tensor(self.checked))]

    def __str__(self) -> str:
        low, high = self._interval(share := self.labels / self.checked)
        text = f"the label of {self.labels} of {self.checked} samples ({share:.1%}; {low:.1%} to {high:.1%})"
        return text if self.unknown is None else f"{text}, and whether {self.unknown} of them are unknown"


def quantized(model: bytes, calibration: Sequence[Feed]) -> Any:
    """A `ModelProto` with the same metadata. Activations are scaled to the ranges that they take on `calibration`."""
    import onnx
    from onnxruntime import quantization

    original, feeds = onnx.load_from_string(model), iter(calibration)
    with tempfile.TemporaryDirectory() as scratch, _quiet_root_logger():
        given, folded, result = (str(Path(scratch, f"{name}.onnx")) for name in ("given", "folded", "result"))
        Path(given).write_bytes(model)
        quantization.quant_pre_process(given, folded, skip_symbolic_shape=True)
        prepared = onnx.load(folded)
        for number, node in enumerate(prepared.graph.node):  # they are chosen by name, which folding may have lost
            node.name = f"{node.op_type}_{number}"
        onnx.save(prepared, folded)
        if not (nodes := _nodes_to_quantize(prepared.graph)):
            raise ValueError("there is no convolution or matrix of weights before its head")
        quantization.quantize_static(
            folded,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,  # or sums saturate on x86 without VNNI, and answers would depend on the processor
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            # A range is the mean of the batches' extremes, so that one outlier does not coarsen it.
            extra_options={"CalibMovingAverage": True, "OpTypesToExcludeOutputQuantization": list(_PRODUCTS)},
        )
        small = onnx.load(result)
    onnx.helper.set_model_props(small, {entry.key: entry.value for entry in original.metadata_props})
    return small


def changes_between(exact: Any, small: Any, feeds: Sequence[Feed], multi_label: bool) -> Changes:
    """Of two onnxruntime sessions."""

    def answers(session: Any) -> tuple[np.ndarray, np.ndarray | None]:
        names = [each.name for each in session.get_outputs() if each.name in ("logits", "unknown_score")]
        logits, *scores = map(np.concatenate, zip(*(session.run(names, feed) for feed in feeds), strict=True))
        if not all(np.isfinite(values).all() for values in (logits, *scores)):
            raise ValueError("its outputs are not finite")
        labels = logits > 0 if multi_label else logits.argmax(1)[:, None]
        return labels, scores[0] > UNKNOWN if scores else None

    (labels, unknown), (small_labels, small_unknown) = answers(exact), answers(small)
    verdicts = None if unknown is None else int((unknown != small_unknown).sum())
    return Changes(len(labels), int((labels != small_labels).any(1).sum()), verdicts)


def _nodes_to_quantize(graph: Any) -> list[Any]:
    """The trunk's layers with weights, and what leads from one convolution to the next, so that those stay in int8.

    Attention's own products, a transformer's residual sums, the head and the unknown score stay in float.
    """
    needed, trunk = {"features"}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            trunk.append(node)
    constants, in_int8, chosen = {each.name for each in graph.initializer}, set[str](), []
    for node in reversed(trunk):
        varying = [name for name in node.input if name and name not in constants]
        has_weights = node.op_type in ("Conv", *_PRODUCTS) and node.input[1] in constants
        is_between = node.op_type in _BETWEEN_CONVOLUTIONS and in_int8.issuperset(varying)
        if has_weights or is_between:
            chosen.append(node)
            if node.op_type not in _PRODUCTS:
                in_int8.update(node.output)
    return chosen


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser writes notes to it, and thereby would give it a handler that repeats all our messages."""
    root, handler = logging.getLogger(), logging.NullHandler()
    was_disabled, root.disabled = root.disabled, True
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.disabled = was_disabled
