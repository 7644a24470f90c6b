"""The deployed model as a graph in real arithmetic, in which each rounding error is a noise term.

`FPSound` bounds the noise. The graph is traced once, and the proof then runs on it in NumPy.
"""
