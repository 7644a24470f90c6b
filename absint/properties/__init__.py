"""What is to be proved: regions of inputs, and constraints on outputs."""
