"""The passes over a program that only the native backend uses."""
