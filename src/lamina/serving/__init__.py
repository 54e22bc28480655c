"""`lamina serve`: one model behind HTTP.

A request passes `gate`, is encoded by `encoders`, waits in `batcher`, and runs in `runner`.
"""
