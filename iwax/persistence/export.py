"""``export_onnx``: a fitted model as one file that runs without iwax or torch."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import TYPE_CHECKING

import torch
from sklearn.base import BaseEstimator
from torch import nn

from iwax._files import writing_atomically
from iwax._steps import list_steps
from iwax._utils import check_option, import_extra
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES
from iwax.detection import Unwrapped, unwrap
from iwax.detection.base import HOPS
from iwax.nn.devices import evaluating
from iwax.nn.weights import device_of
from iwax.persistence.standalone import Standalone

if TYPE_CHECKING:
    from onnxscript import ir

_OPSET = 20  # the first with GELU
_MAX_WEIGHT_BYTES = 2.1e9  # a file ends at 2 ** 31 bytes, and the graph needs some of them


def export_onnx(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a model as one ONNX file, from windows of audio to the log-odds of spoof.

    The file holds the filters, the front-end, the head and any calibration. Its input ``windows``
    is float32 of shape (batch, 64600), mono at 16 kHz. Its output ``spoof_log_odds``, of shape
    (batch,), is higher for spoofs whatever the labels' order. Its metadata says how to cut a
    recording into windows, combine their scores and decide. This needs the ``onnx`` extra.

    Parameters
    ----------
    model : fitted estimator
        A detector with its filters and extractor, inside any Pipelines, searches,
        FrozenEstimators and calibrators. It is left as it was.
    path : str or path-like
        The file to write. An earlier one is replaced only once the new one is whole.

    Raises
    ------
    TypeError
        If a step cannot be exported, such as a scaler or a transformer of your own.
    ValueError
        If the weights take over 2.1 GB, which is all that one ONNX file holds.

    Examples
    --------
    >>> iwax.export_onnx(model, "detector.onnx")  # doctest: +SKIP
    """
    for package in ("onnx", "onnxscript"):
        import_extra(package, "export_onnx")
    from onnxscript import ir

    parts = unwrap(model)
    module = Standalone(parts)
    metadata = _describe_scoring(parts) | _describe_thresholds(model)
    _check_weights(module)
    with writing_atomically(path) as draft:
        exported = _convert(module)
        exported.graph = _for_each_window(exported.graph)
        exported.metadata_props.update({name: str(value) for name, value in metadata.items()})
        ir.save(exported, draft, format="protobuf")


def _describe_scoring(parts: Unwrapped) -> dict[str, object]:
    """Return what a program needs to get from windows to a decision on a recording."""
    detector = parts.final
    check_option("windows", detector.windows, HOPS)
    speech_only = detector.windows == "all" and getattr(detector, "speech_only_", False)
    return {
        "sample_rate": SAMPLE_RATE,
        "window_samples": WINDOW_SAMPLES,
        "hop_samples": HOPS[detector.windows] or 0,
        "direction": "higher is spoof",
        "threshold": float(parts.threshold),
        "combine": "temperature * log(mean(exp(spoof_log_odds / temperature)))",
        # iwax calibrates after it has combined the windows, and the file does before.
        "temperature": parts.temperature,
        "speech_only": int(speech_only),
    }


def _describe_thresholds(model: BaseEstimator) -> dict[str, object]:
    thresholds = getattr(list_steps(model)[-1], "thresholds_", {})
    return {name: thresholds[name] for name in ("spoof_above", "bonafide_below") if thresholds}


def _check_weights(module: nn.Module) -> None:
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in module.parameters()):
        raise TypeError("Cannot export weights in half precision. Call extractor.float() first.")
    n_bytes = sum(tensor.nbytes for tensor in [*module.parameters(), *module.buffers()])
    if n_bytes > _MAX_WEIGHT_BYTES:
        raise ValueError(
            f"This model's weights take {n_bytes / 1e9:.2f} GB, and one ONNX file holds "
            f"{_MAX_WEIGHT_BYTES / 1e9:g} GB. Export a model with fewer layers or a smaller "
            "checkpoint, or keep this one with iwax.save."
        )


def _convert(module: nn.Module) -> "ir.Model":
    """Return the ONNX form of a module that takes one window."""
    from onnxscript import ir, optimizer

    device = device_of(module)
    window = torch.zeros(WINDOW_SAMPLES, device=device)
    in_float32 = torch.autocast(device.type, enabled=False)
    with evaluating(module), torch.no_grad(), in_float32, _silenced():
        try:
            traced = torch.export.export(module, (window,), strict=False)
            # Its optimiser takes a variance floor of 1e-10 for zero and drops it, which gives NaN.
            program = torch.onnx.export(traced, opset_version=_OPSET, optimize=False, verbose=False)
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise TypeError(
                "Cannot export this model. Its network may use only torch operations that ONNX "
                f"has, and may not branch on the audio's values. torch says: {cause}"
            ) from error
        assert program is not None
        optimizer.fold_constants(program.model)
        optimizer.remove_unused_nodes(program.model)
    # Each node has a stack trace, which would give away the paths on this machine.
    return ir.passes.common.ClearMetadataAndDocStringPass()(program.model).model


def _for_each_window(body: "ir.Graph") -> "ir.Graph":
    """Return a graph that runs ``body`` on each window of a batch in turn.

    So a score cannot depend on its batch, and a long recording takes no more working memory than
    one window does. It also serves networks whose tracing would fix the size of the batch.
    """
    from onnxscript import ir

    windows = ir.val("windows", ir.DataType.FLOAT, ["batch", WINDOW_SAMPLES])
    scores = ir.val("spoof_log_odds", ir.DataType.FLOAT, ["batch"])
    scan = ir.node("Scan", [windows], {"body": body, "num_scan_inputs": 1}, outputs=[scores])
    # ONNX Runtime would keep a second copy of weights that lie inside the loop.
    weights = [body.initializers.pop(name) for name in list(body.initializers)]
    return ir.Graph(
        [windows],
        [scores],
        nodes=[scan],
        initializers=weights,
        opset_imports=body.opset_imports,
        name="iwax",
    )


@contextmanager
def _silenced() -> Iterator[None]:
    """Hold back the exporter's remarks on its own workings, which a user cannot act on."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
