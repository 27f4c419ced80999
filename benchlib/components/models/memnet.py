"""Question answering from a memory, as in Fathom."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class MemoryNetworkWorkload(Workload):
    summary = "An end-to-end memory network: three hops over 50 sentences of 8 words."

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._language import MemoryNetwork

        return MemoryNetwork()


COMPONENT = MemoryNetworkWorkload()
