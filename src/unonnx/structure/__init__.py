"""From a flat graph to a tree of modules, each with its weights and its functions."""
