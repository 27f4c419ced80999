"""benchlib's own columns in trials.csv and summary.csv."""

from benchlib.core.turns import TIMING

TRIAL_COLUMNS = ("trial", "repeat", "status", "reason")
TRIAL_DETAILS = ("attempt", "started", "finished", "configuration", "smoke")
MACHINE_COLUMNS = ("host", "hardware", "interrupted", TIMING)
SUMMARY_COLUMNS = ("metric", "n", "value", "low", "high", "ratio", "ratio_low", "ratio_high", "verdict")
SUMMARY_DETAILS = ("detectable", "repeats_needed", "note", "configuration", "smoke")
COLUMNS = {*TRIAL_COLUMNS, *MACHINE_COLUMNS, *TRIAL_DETAILS, *SUMMARY_COLUMNS, *SUMMARY_DETAILS}
