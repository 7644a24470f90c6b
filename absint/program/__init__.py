"""What a jaxpr is lowered to: operations, and the linear maps that they apply."""
