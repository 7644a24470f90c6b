"""`Domain`, and the default rules that every domain inherits."""
