"""Elementwise functions, and the lines that bound them."""
