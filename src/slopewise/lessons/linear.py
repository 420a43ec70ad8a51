# %%
# Linear regression: find y = 2x + 1
#
# We have three points, and guess that a straight line joins them. That guess is the hypothesis, and the
# cost says how wrong it is.
#
#     hypothesis   h(x) = w * x + b
#     cost         mean((h(x) - y) ** 2)
#
# Gradient descent starts at w = b = 0. In each epoch (one pass over the points) it finds the slope of
# the cost in w and in b, and moves both a little way downhill. The step size, lr, says how far.
# Watch the cost fall. In the log, b is under (Intercept) and w is under x1, the first input.

import slopewise as sw

x, y = [[1], [2], [3]], [3, 5, 7]
model = sw.fit(x, y, solver="gd", lr=0.01, epochs=1000, log_every=100)

# %%
# Now w is close to 2 and b to 1, so the line can predict. At x = 5, 7 and 10 the truth is 11, 15 and 21.

print(model.predict([[5], [7], [10]]).round(3))

# %%
# A longer step arrives sooner, up to a point. Past it, each step overshoots by more than the last.

wild = sw.fit(x, y, solver="gd", lr=0.5, epochs=4, log_every=1)

# %%
# A model's findings say what went wrong. They name the command's options: --lr is lr= in Python.

print(wild.findings[0])

# %%
# Try it on your own table. Without --solver gd you get the exact answer at once.
#
#     slopewise fit your.csv --target price --solver gd --epochs 1000
