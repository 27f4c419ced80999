from benchlib.ml.runtimes import Runtime


class Eager(Runtime):
    summary = "The torch module as it is."


COMPONENT = Eager()
