"""The graph that every stage works on. It knows no target and no file format."""

from unonnx.ir import contrib as contrib  # importing it declares the operators
