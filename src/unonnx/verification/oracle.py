"""ONNX Runtime, which says what the right answer is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unonnx.errors import UnonnxError
from unonnx.reader import Source

try:
    import onnxruntime as ort
except ModuleNotFoundError as error:
    raise UnonnxError("verifying needs onnxruntime: install unonnx's `verify` extra") from error

Feed = Mapping[str, Any]


class Rejected(UnonnxError):
    """ONNX Runtime cannot load the model, or cannot run it on these inputs."""


class Oracle:
    def __init__(self, source: Source, *, optimize: bool = False) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if source.path is not None:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(source.path.parent))
        try:
            content = source.proto.SerializeToString()
            self._session = ort.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # its error types share no base
            raise Rejected(f"ONNX Runtime cannot load {source.name}: {_reason(error)}") from error

    def run(self, feed: Feed) -> list[Any]:
        options = ort.RunOptions()
        options.log_severity_level = 4
        try:
            return list(self._session.run(None, {k: v for k, v in feed.items() if v is not None}, options))
        except Exception as error:
            raise Rejected(_reason(error)) from error


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:500]
