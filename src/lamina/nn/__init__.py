"""What layers are configured with: activations, losses, initialisers, updaters and the like.

The arithmetic is plain NumPy that runs on arrays and on traced tensors alike. The last axis holds
the features, and any leading axes are rows.
"""
