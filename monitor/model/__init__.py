"""Plain typed values that the other parts hand to each other."""
