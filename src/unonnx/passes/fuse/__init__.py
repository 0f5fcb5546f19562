"""Fusions back to what the author wrote. Importing a module registers its rules."""
