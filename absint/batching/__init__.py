"""Many examples: chunks, devices, and files that a run can resume from."""
