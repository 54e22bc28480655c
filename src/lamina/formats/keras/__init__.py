"""Reading Keras's `.keras` and `.h5` files, with h5py and no Keras.

`storage` opens the file, `structure` parses its layers and their calls, and `converting` walks
them with the table in `layers/`, into a `draft` of the network. `compiled` adds the loss and the
updater, and `weights` the numbers.
"""
