"""The files that an exporter leaves beside a model: its classes, tokenizer and preprocessing."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from inferpace.errors import InputError
from inferpace.models.graph import Graph
from inferpace.suite.inputs import Preprocess
from inferpace.suite.project import Project
from inferpace.suite.sources import ModelSource
from inferpace.system.files import read_text, require_content

PREPROCESSOR, TOKENIZER = "preprocessor_config.json", "tokenizer.json"
_CONFIG, _GENAI_CONFIG = "config.json", "genai_config.json"
FILES_OF_A_DECODER = (TOKENIZER, _CONFIG, _GENAI_CONFIG)

_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_FOLLOWED_STEPS = {"resize", "center_crop", "rescale", "normalize", "convert_rgb"}
_FOLLOWED_STEPS |= {"flip_channel_order", "reduce_labels"}
_OTHER_STEPS = ("size_divisor", "rescale_offset", "include_top", "keep_aspect_ratio")
_CONVNEXT_CROPS_BELOW = 384


class NotFollowed(Exception):
    """A preprocessor has a step that `preprocess` lacks. The message names it."""


@dataclass(frozen=True)
class ExportFolder:
    """The folder of a model file, in the layout of Hugging Face."""

    project: Project
    folder: Path | None = None
    """None for a model that is built, or downloaded alone."""

    @classmethod
    def of(cls, project: Project, source: ModelSource, graph: Graph) -> Self:
        """The folder of a model file. Beside a lone download lies whatever else is in the cache."""
        return cls(project, graph.as_exported.path.parent if source.path or source.beside else None)

    def file(self, name: str) -> Path | None:
        """The file of that name beside the model or, as on the hub, beside its `onnx` folder."""
        if not (folder := self.folder):
            return None
        for place in [folder, folder.parent] if folder.name == "onnx" else [folder]:
            if (path := self.project.locate(place / name)).is_file():
                require_content(path)
                return path
        return None

    def settings(self, name: str) -> dict[str, Any]:
        """The keys of a JSON file. There are none if it is absent."""
        if not (path := self.file(name)):
            return {}
        try:
            return dict(json.loads(read_text(path)))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is no JSON object: {error}. Export it again.") from None

    def config(self) -> dict[str, Any]:
        """The keys of `config.json`. Any program may have a file of that name, in any form."""
        with suppress(InputError):
            return self.settings(_CONFIG)
        return {}

    def context(self) -> int | None:
        """The most tokens that a language model takes, if its configuration says."""
        return self._size("context_length", "max_position_embeddings", "n_positions", "max_seq_len")

    def head_size(self) -> int | None:
        """The size of a language model's attention heads, if its configuration says."""
        width = self._size("hidden_size", "n_embd")
        heads = self._size("num_attention_heads", "n_head")
        return self._size("head_size", "head_dim") or (width and heads and width // heads)

    def _size(self, *names: str) -> int | None:
        keys = self._keys_of_a_decoder
        return next((keys[name] for name in names if isinstance(keys.get(name), int)), None)

    @cached_property
    def _keys_of_a_decoder(self) -> dict[str, Any]:
        keys = self.config()
        with suppress(LookupError, TypeError):
            model = self.settings(_GENAI_CONFIG)["model"]
            keys |= model | model["decoder"]
        return keys

    def class_names(self) -> dict[int, str]:
        """The name of each class by its number, as `config.json` has them."""
        with suppress(AttributeError, KeyError, ValueError):
            return {int(number): str(name) for number, name in self.config()["id2label"].items()}
        return {}

    @property
    def has_one_answer(self) -> bool:
        """False if `config.json` says that an item's scores do not exclude each other."""
        return self.config().get("problem_type") not in ("multi_label_classification", "regression")

    def preprocess(self) -> tuple[Preprocess, tuple[int, int]] | None:
        """The steps for images, and the width and height that they give. Raises NotFollowed."""
        if not (config := self.settings(PREPROCESSOR)):
            return None
        steps = {key.removeprefix("do_") for key in config if key.startswith("do_") and config[key]}
        if other := [*sorted(steps - _FOLLOWED_STEPS), *filter(config.get, _OTHER_STEPS)]:
            raise NotFollowed(other[0])
        try:
            keys, size = _geometry(config)
            keys["filter"] = _FILTERS[config.get("resample", 2)]
            is_rescaled = config.get("do_rescale", True)
            keys["scale"] = config.get("rescale_factor", 1 / 255) if is_rescaled else 1
            if config.get("do_normalize", "image_mean" in config):
                keys |= {"mean": config["image_mean"], "std": config["image_std"]}
            if config.get("do_flip_channel_order"):
                keys["colour"] = "bgr"
            return Preprocess(**keys), size
        except (LookupError, TypeError, ValueError):
            raise NotFollowed("its way of resizing") from None


def _geometry(config: dict[str, Any]) -> tuple[dict[str, Any], tuple[int, int]]:
    """The keys of `preprocess` that resize and crop, and the final size."""
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
    size, is_cropped = config["size"], config.get("do_center_crop")
    if not config.get("do_resize", True) or kind.startswith(("levit", "poolformer")):
        raise ValueError(kind)
    if isinstance(size, int):  # As older releases of Transformers wrote it.
        is_square = kind.startswith(("deit", "beit")) or not (is_cropped or "crop_pct" in config)
        size = {"width": size, "height": size} if is_square else {"shortest_edge": size}
    if list(size) != ["shortest_edge"]:
        resized = size["width"], size["height"]
        if not is_cropped:
            return {}, resized
        return {"fit": "crop", "resize": resized}, _crop_size(config)
    edge = size["shortest_edge"]
    if "crop_pct" not in config:
        if not is_cropped:
            raise ValueError(size)
        return {"fit": "crop", "resize": edge}, _crop_size(config)
    if edge >= _CONVNEXT_CROPS_BELOW:
        return {}, (edge, edge)
    return {"fit": "crop", "resize": int(edge / config["crop_pct"])}, (edge, edge)


def _crop_size(config: dict[str, Any]) -> tuple[int, int]:
    size = config["crop_size"]
    return (size, size) if isinstance(size, int) else (size["width"], size["height"])
