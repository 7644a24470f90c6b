"""What users call, and the reports that they get."""
