"""Run the real model, and withhold a verdict whose bounds that execution contradicts."""
