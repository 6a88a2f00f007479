"""From frames to a file, a pipe or a live output."""
