"""The models of timm, under the names that it gives the layers."""
