#!/usr/bin/env python3
"""One task of a Monte Carlo estimate of pi: mesh submit --array 1-20 examples/pi_sample.py"""

import os
import random

POINTS = 100_000

draw = random.Random(int(os.environ["MESH_ARRAY_INDEX"])).random
print(sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(POINTS)), POINTS)
