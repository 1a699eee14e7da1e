"""Time OpenCV 4's HOG on one thread. Version 5 has none, so `speed.py` runs this in another environment."""

import sys

import cv2
import numpy as np
from common import timed

patches = np.load(sys.argv[1])
cv2.setNumThreads(1)
hog = cv2.HOGDescriptor((24, 32), (12, 12), (4, 4), (6, 6), 6)
values, one_by_one = timed(lambda: [hog.compute(patch) for patch in patches], 3)
# One tall image saves the calls, though its gradients cross from patch to patch.
_, stacked = timed(lambda: hog.compute(patches.reshape(-1, 24), (24, 32)), 3)
np.savez(sys.argv[2], values=values, seconds=min(one_by_one, stacked))
