"""How a workflow tells whoever started it what it is doing."""

from collections.abc import Callable
from typing import Protocol

Announce = Callable[[str], object]


class Progress(Protocol):
    def announce(self, activity: str) -> None: ...

    def detail(self, remark: str) -> None:
        """A passing remark on the current activity."""

    def expect(self, steps: int) -> None:
        """Start counting anew."""

    def advance(self, steps: float = 1) -> None: ...
