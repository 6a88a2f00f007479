"""The frame type and its colour. Needs no PyAV."""
