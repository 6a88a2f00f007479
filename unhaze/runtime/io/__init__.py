"""Reaching what a job names, for files and cameras alike: servers, clips and the disk."""
