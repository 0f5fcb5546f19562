"""Turn an ONNX file back into source code."""
