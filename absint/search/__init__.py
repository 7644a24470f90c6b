"""Decide a property: attack it, and branch and bound over the float-sound domains."""
