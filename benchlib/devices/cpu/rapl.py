"""The energy of the CPU packages, from the kernel's powercap files."""

from pathlib import Path

from benchlib.devices.probe import Probe, Reading

_SIGNAL = "cpu_joules"


class Packages(Probe):
    def __init__(self, root: Path = Path("/sys/class/powercap")) -> None:
        super().__init__()
        # AMD's have this name too. The other zones are parts of a package, or the whole board.
        zones = [path.parent for path in root.glob("intel-rapl:*/name") if path.read_text().startswith("package")]
        self._last: dict[Path, int] = {}
        self._joules = 0.0
        try:
            self._ranges = {zone: int((zone / "max_energy_range_uj").read_text()) for zone in zones}
            self._last = {zone: int((zone / "energy_uj").read_text()) for zone in zones}
        except OSError as error:
            self.absent[_SIGNAL] = f"{error.filename}: {error.strerror}; an administrator can make it readable"
        if not zones:
            self.absent[_SIGNAL] = "the kernel offers no energy counter for this CPU"

    def energy(self) -> Reading:
        for zone, last in self._last.items():
            self._last[zone] = int((zone / "energy_uj").read_text())
            self._joules += (self._last[zone] - last) % self._ranges[zone] / 1e6  # it wraps within minutes
        return {} if self.absent else {_SIGNAL: self._joules}
