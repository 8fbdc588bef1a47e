"""A trace as Python source, which serves as both its evaluator and its driver."""
