"""Construction of an experiment and its cost estimate from a config, without submitting jobs or writing files."""
