"""Sound, kept in step with the picture."""
