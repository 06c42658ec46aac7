"""How calls are spent: few on a slow model, and on every side the same samples in each turn."""

import math
from dataclasses import dataclass
from typing import NamedTuple

TURN_SECONDS = 0.02
_FEWEST_CALLS = 3
_SLOW_CALL = 0.05
_SLOW_PASS = 0.2
_WAVES = 4
"""Calls for each request in flight that leave a steady stretch between ramp-up and drain."""
_WAVES_IF_SLOW = 2


class Burst(NamedTuple):
    """A run of calls, as a worker is asked for it."""

    seconds: float
    at_least: int
    first: int = 0
    """The sample with which it starts."""
    lead_in: bool = True
    """Whether one more call comes first, off the clock, to wake the threads and fill the caches."""


@dataclass(frozen=True)
class Rhythm:
    """The bursts of the processes that take turns with each other. It is the same for them all."""

    quickest: float
    slowest: float
    """The seconds that their calls take."""
    samples: int = 1
    """How many samples the calls go through."""
    shapes_differ: bool = False

    @property
    def is_slow(self) -> bool:
        """Whether waking up is nothing beside a call, so that each call is a turn and counts."""
        return self.quickest >= _SLOW_CALL

    def warm_up(self, seconds: float) -> Burst | None:
        """What comes before any timing. A runtime may compile anew for each shape that it meets."""
        if self.shapes_differ:
            return Burst(seconds, self.samples, lead_in=False)
        return None if self.is_slow else Burst(seconds, _FEWEST_CALLS)

    def window(self, seconds: float, call: float) -> Burst:
        """An uninterrupted stretch of such calls, in which every sample comes equally often."""
        if self.samples == 1:
            return Burst(seconds, _FEWEST_CALLS)
        return Burst(0, self._whole_passes(_calls_in(seconds, call)))

    def turn(self, number: int) -> Burst:
        """A process's turn of that number. Ending it by the clock would part the sides' samples."""
        calls = 1 if self.is_slow else _calls_in(TURN_SECONDS, self.slowest)
        if self.samples == 1 and not self.is_slow:
            return Burst(TURN_SECONDS, _FEWEST_CALLS)
        return Burst(0, calls, number * calls % self.samples, lead_in=not self.is_slow)

    def turns_for(self, calls: int) -> int:
        """How many turns it takes to make so many calls, and to go through all the samples."""
        return math.ceil(self._whole_passes(calls) / self.turn(0).at_least)

    def loaded(self, seconds: float, requests: int, number: int = 0) -> tuple[float, int, int]:
        """The seconds, the calls of each request and the first sample of a turn under load."""
        waves = _WAVES_IF_SLOW if self.is_slow else _WAVES
        if self.shapes_differ:
            waves += math.ceil(self.samples / requests)
        return seconds, waves, number * waves * requests % self.samples

    def _whole_passes(self, calls: int) -> int:
        return math.ceil(calls / self.samples) * self.samples


@dataclass(frozen=True)
class StepRhythm(Rhythm):
    """The bursts for units that each build on the last, of which `samples` make one pass.

    No burst ends by the clock, so that all processes are at the same step in each turn.
    """

    @property
    def is_slow(self) -> bool:
        """Whether a pass is too long to spare any for a window, so that each turn counts."""
        return self.quickest * self.samples >= _SLOW_PASS

    def warm_up(self, seconds: float) -> Burst | None:
        return None  # Loading has gone through a whole pass.

    def window(self, seconds: float, call: float) -> Burst:
        return Burst(0, self._whole_passes(_calls_in(seconds, call)))

    def turn(self, number: int) -> Burst:
        if self.quickest >= _SLOW_CALL:
            return Burst(0, 1, lead_in=False)
        return Burst(0, _calls_in(TURN_SECONDS, self.slowest))

    def turns_for(self, calls: int) -> int:
        burst = self.turn(0)
        return math.ceil(self._whole_passes(calls) / (burst.at_least + burst.lead_in))


def _calls_in(seconds: float, call: float) -> int:
    return max(_FEWEST_CALLS, round(seconds / call))
