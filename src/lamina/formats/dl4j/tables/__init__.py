"""Every Java class that Lamina knows, declared once for both reading and writing."""
