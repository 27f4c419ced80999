"""What a source of readings gives."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Protocol

Reading = dict[str, float]
# The signals of a card, each with how the cards of one trial add up.
CARD_SIGNALS: dict[str, Callable[[list[float]], float]] = {
    "gpu_joules": sum,
    "gpu_utilisation": fmean,
    "gpu_memory_bytes": max,
    "gpu_clock_mhz": min,
    "gpu_memory_clock_mhz": min,
    "gpu_temperature_c": max,
    "gpu_throttled": max,
    "gpu_power_capped": max,
    "gpu_other_processes": sum,
}


class NoReading(Exception):
    """A card does not give a signal, for this reason."""


class Card(Protocol):
    name: str
    uuid: str
    # What its device's `visible_variable` calls it.
    identifier: str
    sensors: Mapping[str, Callable[[], float]]
    # A warning with its remedy, for each signal that means trouble.
    warnings: Mapping[str, str]

    def processes(self) -> set[int]: ...


class Probe:
    def __init__(self) -> None:
        # Signals that this machine does not give, each with why.
        self.absent: dict[str, str] = {}

    def energy(self) -> Reading:
        """Counters of joules. They are read often, to fit a short timed stretch closely."""
        return {}

    def read(self) -> Reading:
        """All signals, `energy` among them."""
        return self.energy()


class Cards(Probe):
    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards = cards
        self.absent = {name: "no such sensor" for card in cards for name in CARD_SIGNALS if name not in card.sensors}

    def energy(self) -> Reading:
        return self.read(["gpu_joules"])

    def read(self, names: Sequence[str] = tuple(CARD_SIGNALS)) -> Reading:
        reading = {}
        for name in (name for name in names if name not in self.absent):
            try:
                reading[name] = float(CARD_SIGNALS[name]([card.sensors[name]() for card in self._cards]))
            except NoReading as why:
                self.absent[name] = str(why)
            except Exception as error:  # whatever a maker's library does, a sensor must not end a trial
                self.absent[name] = f"reading it failed with {type(error).__name__}: {error}"
        return reading
