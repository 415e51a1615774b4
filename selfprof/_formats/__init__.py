"""One module per file format: the model to bytes and back."""
