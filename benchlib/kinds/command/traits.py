from benchlib.core.traits import Traits

TRAITS = Traits(methods=None)
