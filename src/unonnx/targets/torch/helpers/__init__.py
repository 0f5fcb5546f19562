"""Source for ops.py. A function is copied when generated code uses it, with those that it calls."""
