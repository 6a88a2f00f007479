"""Bytes to frames and back, for files and cameras alike."""
