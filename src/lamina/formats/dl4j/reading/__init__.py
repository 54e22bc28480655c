"""From a DL4J model file to a network."""
