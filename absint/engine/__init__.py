"""Trace a function, lower it to a program, interpret that in a domain, and run the result."""
