"""The evaluations of a program that a deployment allows, run in NumPy."""
