"""Files that programs read, one module for each format."""
