# %%
# XOR: where one layer fails and a hidden layer succeeds
#
# XOR is 1 when exactly one input is 1. Draw the four points: no straight line has the ones on one side
# and the zeros on the other.
#
#     hypothesis   h(x) = sigmoid(w . x + b)
#     cost         mean(-y * ln(h(x)) - (1 - y) * ln(1 - h(x)))
#
# The best that one layer can do is to say "a half" every time: a cost of ln 2 = 0.693, and 50% right.
# Zero weights say just that, so descent starts at the bottom and has nowhere to go.

import slopewise as sw

x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
line = sw.fit(x, y, solver="gd", lr=1, epochs=1000, log_every=200)

# %%
# More epochs would not help, and neither would another start:

print(line.findings[0])

# %%
# A hidden layer first makes new inputs from the old. Each of its units is a line, bent by SiLU.
#
#     hidden       a[j] = silu(v[j] . x + c[j]),  where silu(z) = z * sigmoid(z)
#     hypothesis   h(x) = sigmoid(w . a + b)
#
# The cost is the same, and descent moves the weights of both layers. The four units start at random, or
# they would stay alike, and the steps are Adam's: descent that suits the step to each weight.

network = sw.fit(x, y, hidden=[4], epochs=200, log_every=20)

# %%
# All four are right now. Here are the predictions, and the chance of a 1 behind each:

print(network.predict(x), network.predict_proba(x)[:, 1].round(3))

# %%
# Try it on your own table, and hold out some rows: a network can learn its training rows by heart.
# With two inputs, the report draws the boundary that it found.
#
#     slopewise fit your.csv --target label --hidden 8 --test-size 0.25 --report report.html
