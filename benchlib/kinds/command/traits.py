from benchlib.core.profiles import Profiler
from benchlib.core.traits import Traits

TRAITS = Traits(profiler=Profiler.PROGRAM, timed=("seconds",), methods=None)
