"""Looking into a network, and making new ones from it."""
