"""PyTorch: the module that an export was made from, run eagerly or through `torch.compile`."""

import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from inferpace.backends.base import Backend
from inferpace.backends.cuda import memory_in_use
from inferpace.backends.decoding import LOGITS, TOKENS, KvCache
from inferpace.backends.inventory import Adapter, Inventory, numbered
from inferpace.backends.types import BackendConfig, CacheInfo, Call, Effective, ModuleSource
from inferpace.cells import Device
from inferpace.errors import InputError, unavailable, unsupported
from inferpace.tensors import Array, Tensors

_MASK, _PAST = "attention_mask", "past_key_values"

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class PyTorch(Backend):
    """A module in FP32, fed the inputs of its export."""

    errors = (RuntimeError, ValueError, TypeError, IndexError, AssertionError)

    @staticmethod
    def version() -> str:
        return str(torch.__version__)

    @staticmethod
    def devices() -> Inventory:
        cards = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        found = [Adapter(numbered("CUDA", index), name) for index, name in enumerate(cards)]
        missing = {} if found else {"CUDA": "it needs an NVIDIA card and a CUDA build of PyTorch"}
        return Inventory([Adapter("CPU"), *found], missing)

    def __init__(self, config: BackendConfig) -> None:
        self._compiling = config.options.get("compile", False)
        if unknown := config.options.keys() - {"compile"}:
            raise InputError(f"PyTorch has no option '{min(unknown)}', only `compile`.")
        super().__init__(replace(config, options={}))
        self._source = ModuleSource(**json.loads(Path(config.model).read_text(encoding="utf-8")))
        device = Device.parse(config.device)
        self._device = torch.device("cpu" if device.is_cpu else f"cuda:{device.index or 0}")
        self.compiles_in_calls = bool(self._compiling)
        if config.threads:
            torch.set_num_threads(config.threads)
        torch.backends.cudnn.allow_tf32 = False  # TF32 rounds like FP16, and is on by default.

    def read(self) -> bool:
        if self._source.function:
            self._module = _built(self._source).eval().to(self._device)
            self._arrange = _by_signature(self._module)
        else:
            from torch.export.passes import move_to_device_pass

            program = move_to_device_pass(torch.export.load(self._source.path), self._device)
            self._module, self._arrange = program.module(), _as_exported(program)
        kinds = {p.dtype for p in self._module.parameters() if p.dtype.is_floating_point}
        if kinds & {torch.float16, torch.bfloat16}:
            raise unsupported("the module has 16-bit weights; call .float() on it")
        return True

    def compile(self) -> None:
        self._run: Callable[..., Any] = self._module
        if self._compiling:
            mode = self._compiling if isinstance(self._compiling, str) else None
            is_dynamic = any(-1 in shape for shape in self.config.shapes.values())
            self._run = torch.compile(self._module, mode=mode, dynamic=is_dynamic)

    def bind(self, feed: Tensors) -> Call:
        torch.set_grad_enabled(False)  # Here, since that holds for the calling thread alone.
        # Copies, since a module may change its inputs in place.
        tensors = {name: torch.from_numpy(np.array(feed[name])) for name in self.config.shapes}
        args, keywords = self._arrange(tensors, self._mask_for(feed))
        if self._device.type == "cpu":
            return lambda: self._run(*args, **keywords)

        def through_the_card() -> object:
            there = pytree.tree_map_only(
                torch.Tensor, lambda t: t.to(self._device), (args, keywords)
            )
            return {name: tensor.cpu() for name, tensor in _named(self._run(*there[0], **there[1]))}

        return through_the_card

    def infer(self, feed: Tensors) -> Tensors:
        matched = _matched(dict(_named(self.bind(feed)())), self.config.outputs)
        return {name: tensor.detach().numpy().copy() for name, tensor in matched.items()}

    @cached_property
    def kv_cache(self) -> KvCache:
        torch.set_grad_enabled(False)
        takes_cache = _PAST in inspect.signature(self._module.forward).parameters

        def forward(feed: Tensors, past: Any) -> Any:
            tokens, mask = (
                torch.from_numpy(feed[name]).long().to(self._device) if name in feed else None
                for name in (TOKENS, _MASK)
            )
            args, keywords = self._arrange({TOKENS: tokens}, mask)
            cached = {_PAST: past, "use_cache": True} if takes_cache else {}
            return self._run(*args, **keywords, **cached)

        return _ModuleCache(forward)

    def effective(self) -> Effective:
        placed = next(self._module.parameters(), torch.empty(0, device=self._device)).device
        on_card = placed.type == "cuda"
        return Effective(
            self.version(),
            numbered("CUDA", placed.index) if on_card else "CPU",
            "f32",
            None if on_card else torch.get_num_threads(),
            adapter=torch.cuda.get_device_name(placed) if on_card else None,
            settings={"compile": str(self._compiling)} if self._compiling else {},
            adapter_memory=torch.cuda.get_device_properties(placed).total_memory
            if on_card
            else None,
        )

    def device_memory(self) -> int | None:
        return memory_in_use(self._device.index)

    def _mask_for(self, feed: Tensors) -> Any:
        """The mask of padded tokens, for a module whose export was made without one."""
        own = getattr(getattr(self._module, "config", None), "pad_token_id", None)
        pad = self._source.pad_id if own is None else own
        if pad is None or TOKENS not in feed or any("mask" in name.lower() for name in feed):
            return None
        return torch.from_numpy(_unpadded(feed[TOKENS] != pad))


class _ModuleCache:
    """The cache of a module that takes and returns `past_key_values`, as Transformers' do."""

    info = CacheInfo("shared", "f32")

    def __init__(self, forward: Callable[[Tensors, Any], Any]) -> None:
        self._forward = forward
        self.clear(0)

    def clear(self, longest: int) -> None:
        self._past, self._is_empty = None, True

    def extend(self, feed: Tensors) -> Array:
        if self._past is None and not self._is_empty:
            raise unsupported(f"to generate, the module must take and return `{_PAST}`")
        result = self._forward(feed, self._past)
        is_named = isinstance(result, Mapping)
        self._past, self._is_empty = result.get(_PAST) if is_named else None, False
        logits = result[LOGITS] if is_named else next(_named(result))[1]
        array: Array = logits.cpu().numpy()
        return array


def _unpadded(are_tokens: Array) -> Array:
    """Ones from each row's first token to its last. Between those, a pad token is a word too."""
    begun, unended = are_tokens.cumsum(-1) > 0, are_tokens[..., ::-1].cumsum(-1)[..., ::-1] > 0
    mask: Array = (begun & unended).astype(np.int64)
    return mask


def _built(source: ModuleSource) -> Any:
    name = f"{Path(source.path).name}:{source.function}"
    os.chdir(source.folder)
    sys.path[:0] = [str(Path(source.path).parent), source.folder]
    sys.dont_write_bytecode = True
    try:
        module = runpy.run_path(source.path)[source.function](**source.arguments)
    except ModuleNotFoundError as error:
        raise unavailable(
            f"{name} needs the module '{error.name}'; list it in runtimes.txt, or install it "
            "beside PyTorch"
        ) from None
    except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code
        raise InputError(f"{name} failed with {type(error).__name__}: {error}. Fix it.") from None
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"{name} returned {type(module).__name__}. It must return a torch.nn.Module."
        )
    return module


def _by_signature(module: Any) -> Callable[[dict[str, Any], Any], _Arguments]:
    """Inputs go to the parameters of their names. Those with other names come first, in order."""
    signature = inspect.signature(module.forward).parameters
    parameters = list(signature)
    takes_names_alone = all(one.kind is one.VAR_KEYWORD for one in signature.values())

    def arrange(inputs: dict[str, Any], mask: Any) -> _Arguments:
        keywords = {
            name: inputs[name] for name in inputs if takes_names_alone or name in parameters
        }
        args = tuple(tensor for name, tensor in inputs.items() if name not in keywords)
        if keywords.keys() & set(parameters[: len(args)]):
            raise InputError(
                f"Cannot tell how the inputs {', '.join(inputs)} go into forward("
                f"{', '.join(parameters)}). Give them the same names, or wrap the module."
            )
        return args, keywords | ({_MASK: mask} if mask is not None and _MASK in parameters else {})

    return arrange


def _as_exported(program: Any) -> Callable[[dict[str, Any], Any], _Arguments]:
    """Inputs go to the program's by name or, if the names differ, in order."""
    wanted = list(program.graph_signature.user_inputs)
    names = [one for one in wanted if isinstance(one, str)]  # The others are constants.

    def arrange(inputs: dict[str, Any], mask: Any) -> _Arguments:
        if mask is not None and _MASK in names:
            inputs = inputs | {_MASK: mask}
        if len(inputs) != len(names):
            raise InputError(
                f"The export takes {', '.join(inputs)}, but the .pt2 file {', '.join(names)}. "
                "Export both with the same inputs."
            )
        others = (tensor for name, tensor in inputs.items() if name not in names)
        by_name = {name: inputs[name] if name in inputs else next(others) for name in names}
        leaves = [by_name[one] if isinstance(one, str) else one for one in wanted]
        arguments: _Arguments = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        return arguments

    return arrange


def _named(result: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors in a result, in order, each under its keys and positions joined by dots."""
    if isinstance(result, torch.Tensor):
        yield path, result
        return
    if hasattr(result, "_asdict"):
        result = result._asdict()
    elif is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    if isinstance(result, Mapping | tuple | list):
        for key, value in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _named(value, f"{path}.{key}" if path else str(key))


def _matched(results: dict[str, Any], outputs: Mapping[str, int | None]) -> dict[str, Any]:
    """The results under the export's names: by name, in order, or by their number of axes."""
    matched = {name: results[name] for name in outputs if name in results and not name.isdigit()}
    left = [tensor for name, tensor in results.items() if name not in matched]
    lacking = [name for name in outputs if name not in matched]
    if len(left) < len(lacking):
        raise InputError(
            f"The module returns {len(results)} tensors, but the export has the outputs "
            f"{', '.join(outputs)}. Wrap the module, and return a tensor for each."
        )
    if len(left) == len(lacking):
        return matched | dict(zip(lacking, left, strict=True))
    for name in lacking:
        fitting = [tensor for tensor in left if outputs[name] in (None, tensor.ndim)]
        if len(fitting) != 1 or any(fitting[0] is tensor for tensor in matched.values()):
            raise InputError(
                f"Cannot tell which of the module's outputs ({', '.join(results)}) is the export's "
                f"'{name}'. Wrap the module, and return a dictionary with the export's names."
            )
        matched[name] = fitting[0]
    return matched
