"""Single steps of the picture, for frames of whole levels. They have no rule of their own."""
