"""What differs between the supported versions of the libraries. A branch goes when the lower bound passes it."""

import inspect
import io
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

_EXPORTS_BY_TRACING = torch.__version__ < "2.9"  # a TorchVersion, which compares as versions do
_ONLY_WEIGHTS = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def cpu_name() -> str | None:
    """Older versions of torch do not tell."""
    return torch.cpu.get_capabilities().get("cpu_name") if hasattr(torch.cpu, "get_capabilities") else None


def cpu_capabilities() -> Mapping[str, Any]:
    """At least amx_bf16, avx512_bf16 and avx512_fp16. torch's own checks of a type also accept CPUs that emulate it."""
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    return {
        "amx_bf16": torch.cpu._is_amx_tile_supported(),
        "avx512_bf16": torch.cpu._is_avx512_bf16_supported(),
        "avx512_fp16": torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    }


def fp32_precision_owners() -> list[Any]:
    """Those with the TF32 switch `fp32_precision`, which torch 2.9 put beside `allow_tf32`."""
    cudnn: Any = torch.backends.cudnn
    return [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul] if hasattr(cudnn, "conv") else []


def gather_with_gradient(rows: torch.Tensor, group: Any) -> torch.Tensor:
    """torch's differentiable all-gather, which was renamed after 2.11."""
    from torch.distributed import _functional_collectives as functional

    gather = getattr(functional, "all_gather_single", None) or functional.all_gather_tensor_autograd
    return gather(rows.contiguous(), 0, group)


def is_exporting() -> bool:
    """By either of the exporters in `onnx_model`."""
    return torch.jit.is_tracing() if _EXPORTS_BY_TRACING else torch.compiler.is_exporting()


def onnx_model(module: torch.nn.Module, example: torch.Tensor, input_name: str, output_names: Sequence[str]) -> Any:
    """A `ModelProto` for any batch size, from torch's default exporter.

    That is the tracing one before 2.9. The newer one in 2.6 fails on batch normalisation with today's onnxscript.
    """
    import onnx

    names: dict[str, Any] = {"input_names": [input_name], "output_names": list(output_names)}
    if _EXPORTS_BY_TRACING:
        torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _antialiased_bicubic, 18)
        file: Any = io.BytesIO()
        axes = {name: {0: "batch"} for name in (input_name, *output_names)}
        torch.onnx.export(module, (example,), file, dynamo=False, dynamic_axes=axes, opset_version=18, **names)
        return onnx.load_from_string(file.getvalue())
    shapes = ({0: torch.export.Dim("batch")},)
    program: Any = torch.onnx.export(module, (example,), dynamo=True, dynamic_shapes=shapes, verbose=False, **names)
    return program.model_proto


def _antialiased_bicubic(graph: Any, values: Any, size: Any, *_: Any) -> Any:
    """The tracing exporter lacks it, and DINOv2 with registers resizes its positions so."""
    absent = torch.onnx.symbolic_helper._optional_input_placeholder_tensor(graph)
    kernel = {"mode_s": "cubic", "cubic_coeff_a_f": -0.5, "antialias_i": 1, "exclude_outside_i": 1}
    sizes = graph.op("Concat", graph.op("Shape", values, end_i=2), size, axis_i=0)
    return graph.op("Resize", values, absent, absent, sizes, **kernel)


def timm_model(name: str, pretrained: bool, **arguments: Any) -> Any:
    """`timm.create_model`. Version 1.0.22 would run a pickle's code, and take a folder's safetensors for a pickle."""
    import timm

    if name.startswith("local-dir:") and (file := Path(name.partition(":")[2], "model.safetensors")).is_file():
        arguments["pretrained_cfg_overlay"] = {"source": "file", "file": str(file), "custom_load": False}
    with ExitStack() as restoring:
        if _ONLY_WEIGHTS not in os.environ:
            os.environ[_ONLY_WEIGHTS] = "1"
            restoring.callback(os.environ.pop, _ONLY_WEIGHTS, None)
        return timm.create_model(name, pretrained, **arguments)


def foreach_for(optimizer: type, foreach: bool | None) -> dict[str, Any]:
    """timm 1.0.22's LARS has only one kernel, and no such argument."""
    return {"foreach": foreach} if "foreach" in inspect.signature(optimizer).parameters else {}


def counts_as_block(member: torch.nn.Module) -> bool:
    """transformers 5.0 keeps SegFormer's patch embeddings in a list, as if they were blocks. Later versions do not."""
    return type(member).__name__ != "SegformerOverlapPatchEmbeddings"


def place_of(name: str) -> tuple[int, ...]:
    """The numbers of a weight's stage and block, which stay when a version of transformers renames it."""
    return tuple(int(part) for part in name.split(".") if part.isdigit())
