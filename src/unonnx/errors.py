"""The errors that unonnx raises on purpose."""


class UnonnxError(Exception):
    """The model or the call is at fault. The message names the cause."""


class ShapeError(UnonnxError):
    """A node's inputs contradict its operator, or a declared shape contradicts the inferred one."""


class UnsupportedError(UnonnxError):
    """The model uses an operator, or a form of one, that the target cannot express."""


def brief(error: Exception) -> str:
    """Another library's message, on one line."""
    return " ".join(str(error).split())[:400]
