from benchlib.core.profiles import Profiler
from benchlib.core.suites import BENCHMARK
from benchlib.core.traits import CALL_SCALES, Traits

TRAITS = Traits(
    quantity="time",
    scales=CALL_SCALES,
    with_headline={"value": {"quantity": "value", "scales": ()}},
    work=(BENCHMARK,),
    sizes=(BENCHMARK,),
    methods=None,
    profiler=Profiler.STACKS,
    timed=("seconds_per_call",),
)
