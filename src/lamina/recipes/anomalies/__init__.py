"""`lm.anomalies`. `inputs` encodes rows or windows, and `recipe` trains on them and scores them."""
