"""The `load` function of a generated package."""

from __future__ import annotations

from unonnx.emit.program import Program
from unonnx.emit.weight_layout import is_layout_ambiguous
from unonnx.ir.types import DType

_START = '''
def load(weights: Path | str = Path(__file__).with_name("model.safetensors")) -> Model:
    """Return the model with its weights, in eval mode."""
    with torch.device("meta"):
        model = Model()'''
# `pread` puts each tensor in memory of its own. A mapped one would change with the file.
_READ = 'load_file(weights, backend="pread")'
# Burn's own store names itself as the producer, and version 0.1 only listed the crate's files.
_READ_CHECKING_LAYOUT = """
    with safe_open(weights, "pt", backend="pread") as file:
        if "burn" in (marks := file.metadata() or {}).values() or "model.rs" in str(marks):
            raise ValueError(f"{weights} is in Burn's layout: use `unonnx convert --weights`.")
        state = file.get_tensors()"""
_CAST_EACH = """
    dtypes = {key: tensor.dtype for key, tensor in model.state_dict().items()}
    state = {key: state.pop(key).to(dtype=dtypes.get(key)) for key in list(state)}"""
_ASSIGN = """
    try:
        model.load_state_dict(%s, assign=True)
    except RuntimeError as error:
        raise RuntimeError(f"{error}\\nIf you replaced a layer, do so in model.py too.") from None
    return model%s.eval()
"""
_CASTS = {DType.FLOAT32: ".float()", DType.FLOAT16: ".half()", DType.BFLOAT16: ".bfloat16()"}


def load_function(program: Program) -> tuple[str, str]:
    """The import that it needs, and its source."""
    # Indices of another type fail where they are used. Masks and quantized weights might not.
    dtypes = {data.dtype for data in program.weights.values()} - {DType.INT64}
    cast = _CASTS.get(dtypes.pop()) if len(dtypes) == 1 else None if dtypes else ""
    checks_layout = is_layout_ambiguous(program)
    if cast is not None and not checks_layout:
        return "from safetensors.torch import load_file", _START + _ASSIGN % (_READ, cast)
    reading = _READ_CHECKING_LAYOUT if checks_layout else f"\n    state = {_READ}"
    casting = _CAST_EACH if cast is None else ""
    return (
        "from safetensors import safe_open" if checks_layout else "from safetensors.torch import load_file",
        _START + reading + casting + _ASSIGN % ("state", cast or ""),
    )
