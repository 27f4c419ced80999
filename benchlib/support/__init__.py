"""Files, processes' surroundings and plug-ins, for every stage to use."""
