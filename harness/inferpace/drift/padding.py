"""Leaving out the results at padded positions.

Nobody reads them, and they are ill-conditioned: a correct int8 MiniLM is at a cosine of 0.99 from
FP32 on a sentence's tokens and down to 0.3 on its padding.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from inferpace.tensors import Array, Tensors

_MASKS = ("attention_mask", "input_mask")
"""By convention these hold 0 for padding. In other masks a 0 may mean the opposite."""


def without_padding(
    pairs: Iterable[tuple[Tensors, Tensors]], inputs: Iterable[Tensors]
) -> Iterator[tuple[Tensors, Tensors]]:
    """The pairs with zeros at the positions that each sample's attention mask marks as padding."""
    for (expected, actual), feed in zip(pairs, inputs, strict=False):
        masks = [a for name, a in feed.items() if name.startswith(_MASKS) and a.ndim == 2]
        if masks:
            expected, actual = _zeroed(expected, masks[0]), _zeroed(actual, masks[0])
        yield expected, actual


def _zeroed(outputs: Tensors, mask: Array) -> Tensors:
    def zeroed(array: Array) -> Array:
        if array.ndim < 3 or array.shape[:2] != mask.shape or not mask.any():
            return array
        padding = (mask == 0).reshape(mask.shape + (1,) * (array.ndim - 2))
        return np.where(padding & np.isfinite(array), 0, array)

    return {name: zeroed(array) for name, array in outputs.items()}
