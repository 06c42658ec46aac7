"""The keys of a suite. `docs/reference/suite.md` describes each."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from inferpace.backends.registry import DEFAULT_BACKENDS, PYTORCH, all_backends, backend_name
from inferpace.backends.types import Option
from inferpace.cells import Device, Precision, Threads, parse_threads
from inferpace.errors import InputError, suggest
from inferpace.operators import PREFIX, find_cases
from inferpace.suite.checks import KnownIssue, Parity, Task, ToleranceRule
from inferpace.suite.expansion import expanded
from inferpace.suite.inputs import Files, InputSpec
from inferpace.suite.sources import Function, ModelSource, Source
from inferpace.suite.tables import (
    BackendName,
    Count,
    DeviceName,
    FromPath,
    Listed,
    Lowered,
    Table,
    checked,
    placed,
)
from inferpace.suite.thresholds import GENERAL, parse_max_drop, parse_thresholds
from inferpace.worker.workloads import OPTIONAL_WORKLOADS


def _thresholds(value: object) -> dict[str, float]:
    table = value if isinstance(value, dict) else {GENERAL: value}
    return parse_thresholds(f"{group}={size}" for group, size in table.items())


def _module(value: object) -> object:
    """A function or a file, which a plain text tells apart by its suffix."""
    if isinstance(value, str) and value.lower().endswith(".pt2"):
        return Source(path=value)
    return Function.model_validate(value)


def _model_name(text: str) -> str:
    if not text.strip() or text.startswith(".") or not text.isprintable():
        raise InputError("a model's name must be printable and must not start with a dot")
    return text


def _one_case(text: str) -> str:
    if find_cases(text) != [text]:
        raise InputError("name one case, or list the operator under `operators` at the top")
    return text


def _scope(text: str) -> str:
    """The backend that some options are for, and after a slash perhaps a kind of device."""
    typed, is_narrowed, device = text.partition("/")
    backend = backend_name(typed)
    if not is_narrowed:
        return backend
    kind, kinds = Device.parse(device).kind, all_backends()[backend].devices
    if Device.parse(device) != Device(kind):
        raise InputError(f'options are for a kind of device; write "{backend}/{kind}"')
    if kinds and kind not in kinds:
        raise InputError(f"{backend} has no kind of device '{device}'. {suggest(kind, kinds)}")
    return f"{backend}/{kind}"


def _flatten(table: object, prefix: str = "") -> object:
    """Nested tables as dotted keys: TOML nests `session.x = 1`, and the runtimes want it flat."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = _flatten(value, f"{prefix}{key}.")
        flat |= nested if isinstance(nested, dict) else {prefix + key: value}
    return flat


RuntimeOptions = dict[
    Annotated[str, checked(_scope)], Annotated[dict[str, Option], BeforeValidator(_flatten)]
]
Seconds = Annotated[FiniteFloat, Field(gt=0, le=1e6)]
Thresholds = Annotated[dict[str, float], BeforeValidator(placed(_thresholds))]
MaxDrop = Annotated[float, Field(lt=1), BeforeValidator(placed(parse_max_drop))]
_OF_AN_ORIGINAL = ("classes", "expected", "pytorch")
_OF_GENERATION = ("prompts", "prompt_tokens", "new_tokens")
_OF_A_CALL = (
    "shape",
    "batch",
    "data",
    "generate",
    "inputs",
    "labels",
    "expected",
    "task",
    "independent",
)
_Distinct = AfterValidator(lambda names: list(dict.fromkeys(names)))


class Model(ModelSource, InputSpec):
    """A `[models.NAME]` table: the model's file, its inputs, and how it is checked."""

    build: Function | None = None
    operator: Annotated[str, checked(_one_case)] | None = None
    converted: Annotated[list[Annotated[ModelSource, FromPath]], Listed] = []
    variant_of: str | None = None
    precision: Annotated[Precision | None, Lowered] = None
    tolerance: Annotated[list[ToleranceRule], Listed] = []
    task: Task | None = None
    classes: list[str] | Annotated[Source, FromPath] | None = None
    max_drop: MaxDrop | None = None
    expected: Files = []
    pytorch: Annotated[Function | Source, BeforeValidator(_module)] | None = None
    parity: Annotated[list[Parity], Listed] = []
    independent: bool | None = None
    end_to_end: bool = False
    threshold: Thresholds = {}
    budget: Seconds | None = None
    options: RuntimeOptions = {}

    @property
    def workloads(self) -> list[str]:
        """The optional workloads that it asks for. Each has a key of its own name."""
        return [workload.name for workload in OPTIONAL_WORKLOADS if getattr(self, workload.name)]

    @property
    def keys_of_generation(self) -> list[str]:
        """Those of its keys that ask for a decoder to generate."""
        return [key for key in _OF_GENERATION if getattr(self, key)]

    @property
    def keys_of_a_call(self) -> list[str]:
        """Those of its keys that are about one call, of which a decoder then makes just one."""
        return [key for key in _OF_A_CALL if getattr(self, key)]

    def with_workloads(self, names: Iterable[str]) -> Self:
        """The same model, asking for these optional workloads too."""
        return self.model_copy(update=dict.fromkeys(names, True))

    def _origins(self) -> tuple[str, ...]:
        return (*super()._origins(), "build", "operator")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        input_keys = self.model_fields_set & {*InputSpec.model_fields, *_OF_AN_ORIGINAL}
        if self.variant_of and input_keys:
            raise ValueError(
                f"a variant runs on its original's inputs; move {', '.join(sorted(input_keys))} "
                f"to [models.{self.variant_of}]"
            )
        if self.operator and (self.variant_of or input_keys):
            raise ValueError("an operator case has its own inputs and formula")
        if self.expected and self.pytorch:
            raise ValueError("give either expected or pytorch: each is a baseline")
        if self.keys_of_generation and self.keys_of_a_call:
            raise ValueError(
                f"{self.keys_of_generation[0]} is for generating, and {self.keys_of_a_call[0]} for "
                "one call; give only one of them"
            )
        if self.data and self.generate:
            raise ValueError("give either data or generate")
        if self.operator and self.converted:
            raise ValueError("an operator case makes its own files; remove converted")
        if self.build and self.sha256:
            raise ValueError("sha256 is for files; remove it from a built model")
        return self


class Suite(Table):
    """The top level of `inferpace.toml`."""

    format: Literal[1] = 1
    backends: Annotated[list[BackendName], Field(min_length=1), Listed, _Distinct] = list(
        DEFAULT_BACKENDS
    )
    devices: Annotated[list[DeviceName], Field(min_length=1), Listed, _Distinct] = ["CPU"]
    threads: (
        Annotated[Threads, BeforeValidator(placed(partial(parse_threads, option="it")))] | None
    ) = None
    requests: Count | None = None
    timeout: Seconds = 120
    threshold: Thresholds = {}
    budget: Seconds | None = None
    max_drop: MaxDrop | None = None
    results: str = "results"
    search: Annotated[list[str], Listed] = []
    options: RuntimeOptions = {}
    interpreters: dict[BackendName, str] = {}
    operators: Annotated[list[str], Listed] = []
    known: Annotated[list[KnownIssue], Listed] = []
    models: dict[Annotated[str, checked(_model_name)], Model] = {}

    @model_validator(mode="before")
    @classmethod
    def _expanded(cls, table: Any) -> Any:
        models, operators = table.get("models", {}), table.get("operators", [])
        typed = list(map(str, operators if isinstance(operators, list) else [operators]))
        if not isinstance(models, dict):
            return table
        if any(isinstance(model, dict) and PYTORCH in model for model in models.values()):
            table = {"backends": [*DEFAULT_BACKENDS, PYTORCH]} | table
        return table | {"models": placed(lambda _: expanded(models, typed))(None)}

    @model_validator(mode="after")
    def _variants_have_originals(self) -> Self:
        originals = [name for name, model in self.models.items() if not model.variant_of]
        for name, model in self.models.items():
            if model.variant_of and model.variant_of not in originals:
                raise ValueError(
                    f"models.{name}.variant_of must name a model that is no variant, "
                    f"not '{model.variant_of}'. {suggest(model.variant_of, originals)}"
                )
        return self

    @model_validator(mode="after")
    def _checks_apply_to_something(self) -> Self:
        for name, model in self.models.items():
            for parity in model.parity:
                if parity.head not in self.backends:
                    raise ValueError(
                        f"add {parity.head} to backends, or {name}'s parity is never checked"
                    )
        for issue in self.known:
            for_cases = any(pattern.startswith(PREFIX) for pattern in issue.model)
            if not for_cases and not any(map(issue.concerns, self.models)):
                fix = suggest(issue.model[0], self.models)
                raise ValueError(f"the known issue '{issue.reason}' matches no model. {fix}")
        return self

    def backends_named(self) -> set[str]:
        """The backends that its options, tolerances, parity and known issues speak of."""
        names = {*self.options, *(name for issue in self.known for name in issue.backend)}
        for model in self.models.values():
            names |= {*model.options, *(name for rule in model.tolerance for name in rule.backend)}
            names |= {name for parity in model.parity for name in (parity.base, parity.head)}
        return {name.partition("/")[0] for name in names}

    def named(self, typed: str) -> list[str]:
        """The models that a typed name means: itself, all its shapes, or an operator's cases."""
        below = [name for name in self.models if name.startswith((f"{typed}@", f"{typed}/"))]
        return [typed] if typed in self.models else below

    def pinnable(self, names: Iterable[str]) -> list[str]:
        """The originals of these models that need a pin. Operator cases have a formula instead."""
        originals = dict.fromkeys(self.original_of(n) for typed in names for n in self.named(typed))
        return [name for name in originals if not self.models[name].operator]

    def has_source(self, name: str) -> bool:
        """Whether a model has a PyTorch module to run."""
        return bool(self.models[name].pytorch and not self.models[name].variant_of)

    def has_labels(self, name: str) -> bool:
        """Whether a model is scored on labelled items, its own or its original's."""
        return bool(self.models[self.original_of(name)].labels)

    def original_of(self, name: str) -> str:
        """The name of the model that this one is a variant of, or else its own."""
        return self.models[name].variant_of or name
