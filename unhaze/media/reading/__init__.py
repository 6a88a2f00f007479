"""From a file, a pipe or a camera to frames."""
