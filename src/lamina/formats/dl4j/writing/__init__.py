"""From a network to a DL4J model file."""
