"""Question answering from a memory, as in Fathom."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload("An end-to-end memory network: three hops over 50 sentences of 8 words.", "MemoryNetwork")
