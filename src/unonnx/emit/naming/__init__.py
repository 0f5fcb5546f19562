"""What to call a value: from the graph around it, and from the author's words."""
