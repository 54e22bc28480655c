"""A network: its topology, flat parameters and traced step."""
