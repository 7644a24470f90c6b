"""Branch and bound on a `Network`, in NumPy.

An array has a row for each element, and a column for each subproblem or each bound. One column
stands for any number of equal ones. All that a proof rests on is computed in float64.
"""
