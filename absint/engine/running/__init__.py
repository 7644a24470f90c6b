"""Run a traced analysis from the host, in steps, and compile only the steps where that pays."""
