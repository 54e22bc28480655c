"""Reading files and folders into examples, and choosing the reader for a path."""
