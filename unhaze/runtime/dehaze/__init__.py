"""Runs `unhaze.picture` on streams: with which network and accelerators, and how often."""
