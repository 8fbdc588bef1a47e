"""What operators, builtins and library functions do to symbolic values."""
