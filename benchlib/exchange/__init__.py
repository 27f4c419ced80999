"""Results in and out, in the formats of DAWNBench and MLPerf."""
