"""No model, by name, so that a matrix can hold it beside others."""

from benchlib.core.contracts import Component


class Nothing(Component):
    summary = "The loader alone."


COMPONENT = Nothing()
