"""What the pipeline, plug-ins and verification ask of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from unonnx import targets
from unonnx.emit.helpers import Helpers
from unonnx.emit.language import Language
from unonnx.emit.program import Program
from unonnx.emit.select.spelling import Spellings
from unonnx.emit.state import SharedState
from unonnx.errors import UnonnxError, UnsupportedError
from unonnx.files.folder import WEIGHTS_FILE
from unonnx.ir.graph import Model
from unonnx.ir.tensor import Array, Data
from unonnx.passes.engine.match import Rules
from unonnx.structure.tree import Tree
from unonnx.targets.plugin_calls import Defaults


class RunFailure(Exception):
    """The generated code failed where ONNX Runtime did not. That is a difference."""

    def __init__(self, message: str, *, is_assertion: bool = False) -> None:
        super().__init__(message)
        self.is_assertion = is_assertion  # the code itself refused the inputs


class Watcher(Protocol):
    """Is shown the tensors that a result computes on its way."""

    def wants(self, shape: tuple[int, ...]) -> bool: ...

    def see(self, array: Array) -> None: ...


class Recording(NamedTuple):
    """One run of ONNX Runtime, in the graph's order."""

    inputs: list[Any]
    outputs: list[Any]
    slacks: list[float | None]  # how far rounding may move each output; None where it decides the output
    tolerance: float  # relative, on top of that


class Destination(NamedTuple):
    """Where a result goes."""

    package: str
    is_users: Callable[[str], bool]  # whether the user has a file of this name there
    record: Callable[[], Recording | None]


class Companions(NamedTuple):
    texts: dict[str, str]
    fixtures: dict[str, dict[str, Data]]  # files of tensors


class Target(ABC):
    """An instance serves one conversion, so what plug-ins add to it reaches no other."""

    title: str
    language: Language
    spellings: Spellings
    lowerings: Rules  # the target's own, tried before the shared ones
    helpers: Helpers

    def __init__(self, options: Mapping[str, bool | str]) -> None:
        self.options = options  # those of its `OPTIONS` that are not at their defaults
        self.spellings, self.helpers = self.spellings.copy(), self.helpers.copy()

    def new_state(self, model: Model, tree: Tree) -> SharedState:
        """For one round of spelling the model's nodes."""
        return SharedState(model, self.language, self.spellings, tree)

    def refusals(self, model: Model) -> list[str]:
        """What it cannot write of a model whose every node it can."""
        reasons = []
        for value in dict.fromkeys([*model.graph.inputs, *model.graph.outputs]):
            try:
                self.language.check_value(value)
            except UnsupportedError as error:
                reasons.append(f"value {value.name!r}: {error}")
        return reasons

    def polish(self, model: Model) -> None:  # noqa: B027
        """Last rewrites, with attributes that only this target's spellings know."""

    def finish(self, model: Model) -> None:  # noqa: B027
        """What is done to the final graph, whether it was simplified or not."""

    def guard_weights(self, model: Model) -> None:  # noqa: B027
        """Keep callers from changing a weight through an output, in a language that would let them."""

    @abstractmethod
    def plugin_spelling(self, code: Any, defaults: Defaults) -> Callable[..., Any]:
        """Add a user's function to the helpers, and return a spelling that calls it."""

    def printing(self) -> AbstractContextManager[None]:
        """Entered before the program is written, and left after `files`: a formatter can start meanwhile."""
        return nullcontext()

    @abstractmethod
    def files(self, model: Model, program: Program, package: str) -> dict[str, str]: ...

    def companions(
        self, model: Model, program: Program, files: Mapping[str, str], destination: Destination
    ) -> Companions:
        """What goes with `files` when a user gets them. A text of the same name replaces one of those."""
        return Companions({}, {})

    @property
    def weights_file(self) -> str:
        return WEIGHTS_FILE

    def stored(self, weight: Data) -> Data:
        return weight

    @abstractmethod
    def layer_name(self, constructor: object) -> str: ...

    @abstractmethod
    def wrote(self, folder: Path) -> bool: ...

    @abstractmethod
    def run(
        self, folder: Path, model: Model, feeds: Sequence[Sequence[Any]], weights: Path | None = None
    ) -> list[list[Any]]:
        """The outputs for each list of inputs, both in the graph's order.

        `weights` replaces the folder's own. Random numbers are those of `held_noise`.
        """

    def watch(  # noqa: B027
        self, folder: Path, model: Model, inputs: Sequence[Any], watcher: Watcher, weights: Path | None = None
    ) -> None:
        """Run the result under a watcher, if the language allows that."""


def create(name: str, options: Mapping[str, bool | str] | None = None) -> Target:
    if name not in targets.NAMES:
        raise UnonnxError(f"there is no target {name!r}: choose {' or '.join(targets.NAMES)}")
    given, own = targets.without_defaults(options or {}), targets.options(name)
    for key, value in sorted(given.items()):
        flag = f"--{key.replace('_', '-')}"
        if key not in own:
            owners = " or ".join(other for other in targets.NAMES if key in targets.options(other))
            raise UnonnxError(
                f"{flag} applies to the {owners} target only" if owners else f"there is no {flag}"
            )
        if (choices := own[key].choices) and value not in choices:
            raise UnonnxError(f"{flag} is {' or '.join(choices)}, not {value!r}")
    target: Target = import_module(f"unonnx.targets.{name}.target").TARGET(given)
    return target


def author_of(folder: Path) -> str:
    """The name of the target that wrote the folder."""
    for name in reversed(targets.NAMES):  # a Python package may stand beside anything
        if create(name).wrote(folder):
            return name
    raise UnonnxError(f"{folder} holds neither a generated package nor a generated crate")
