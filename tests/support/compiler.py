"""The ways into the pipeline that are not public, so that a change to them is made here alone."""

from unonnx import pipeline
from unonnx.conversion import compile_model
from unonnx.options import Options
from unonnx.structure.discover.scopes import discover
from unonnx.targets.torch import runner


def prepared(model, until="simplify", **options):
    """The IR after a stage: by default the last that no target has a say in."""
    return compile_model(model, Options(**options), until=until)[0]


def with_scopes_found(model):
    """The IR after the search for structure, which gives its nodes their scopes."""
    found = prepared(model)
    discover(found)
    return found


def tree_of(model, **options):
    """The modules, with the steps of their functions."""
    return compile_model(model, Options(**options), until="structure")[1].structure


def files_of(model, **options):
    """The generated text, by path. Nothing is written."""
    return compile_model(model, Options(**options))[1].files


def source_of(model, **options):
    """The generated PyTorch model."""
    return files_of(model, **options)["model.py"]


def load_package(folder):
    """The module of a generated PyTorch package, with its weights."""
    return runner.load_package(folder)


def after_simplifying(monkeypatch, change):
    """Have each conversion call `change` once, on the simplified IR."""
    simplify, changed = pipeline.simplify, []

    def simplify_and_change(model):
        simplify(model)
        if not any(model is other for other in changed):  # legalizing simplifies again
            changed.append(model)
            change(model)

    monkeypatch.setattr(pipeline, "simplify", simplify_and_change)
