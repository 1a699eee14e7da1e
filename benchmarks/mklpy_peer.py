"""Print the seconds that EasyMKL takes. `speed.py` runs this in MKLpy's environment."""

import sys
import time

import numpy as np
import torch
from MKLpy.algorithms import EasyMKL

matrices, y = (torch.from_numpy(np.load(path)) for path in sys.argv[1:])
start = time.perf_counter()
EasyMKL(lam=0.1).fit(list(matrices), y)
print(time.perf_counter() - start)
