"""What the targets share: code as a tree, and the way from a graph to classes."""
