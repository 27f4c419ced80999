"""What a source of readings gives."""

from abc import ABC, abstractmethod

Reading = dict[str, float]


class Probe(ABC):
    def __init__(self) -> None:
        # Signals that this machine does not give, each with why.
        self.absent: dict[str, str] = {}

    def energy(self) -> Reading:
        """Counters of joules. They are read often, to fit a short timed stretch closely."""
        return {}

    @abstractmethod
    def read(self) -> Reading:
        """All signals, `energy` among them."""
