"""Clusters scikit-learn's handwritten digits in plain NumPy, with and without workspaces.

Each round of k-means makes temporaries of several megabytes. Inside a workspace they land on
the same memory every time, and the answer is the same to the last bit.

    python examples/workspaces.py
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import lamina as lm

ROUNDS = 50


def assign(images, centres):
    """The index of each image's nearest centre."""
    differences = images[:, None] - centres
    return (differences * differences).sum(axis=2).argmin(axis=1)


def means(images, nearest):
    return np.stack([images[nearest == index].mean(axis=0) for index in range(10)])


def cluster(images):
    centres = images[:10]
    for _ in range(ROUNDS):
        centres = means(images, assign(images, centres))
    return centres


def cluster_in_workspaces(images):
    centres = images[:10]
    for _ in range(ROUNDS):
        with lm.workspace("round") as outer, lm.workspace("scratch", limit=64e6):
            nearest = assign(images, centres)
            with outer.borrow():
                centres = means(images, nearest)  # Outlives its scope, and stays valid.
    return lm.detach(centres)


def timed(function, images):
    start = time.perf_counter()
    centres = function(images)
    print(f"{function.__name__}: {(time.perf_counter() - start) / ROUNDS * 1e3:.1f} ms a round")
    return centres


def main():
    images, digits = load_digits(return_X_y=True)
    plain, centres = timed(cluster, images), timed(cluster_in_workspaces, images)
    print("Same centres:", np.array_equal(plain, centres))

    for space in lm.workspace("round"), lm.workspace("scratch"):
        print(f"{space.name}: keeps {space.size:,} bytes; the last pass spilled {space.spilled}")

    nearest = assign(images, centres)
    agree = sum(np.bincount(digits[nearest == index]).max() for index in range(10))
    print(f"{agree / len(digits):.0%} of the images show their cluster's commonest digit")


if __name__ == "__main__":
    main()
