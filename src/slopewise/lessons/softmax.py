# %%
# Softmax regression: three classes
#
# Each class gets its own weights, and so its own score z. Softmax turns the scores into chances that
# add up to 1. A label is written one-hot: 1 for the true class and 0 for the others.
#
#     hypothesis   h(x)[k] = exp(z[k]) / sum(exp(z)),  where z[k] = w[k] . x + b[k]
#     cost         mean(-sum(onehot * ln(h(x))))

import numpy as np

import slopewise as sw

x = [[1, 1], [2, 1], [1, 2], [5, 1], [6, 2], [5, 2], [2, 5], [3, 6], [1, 6]]
y = [0, 0, 0, 1, 1, 1, 2, 2, 2]
onehot = np.eye(3)[y]
print(onehot[[0, 3, 6]])

# %%
# slopewise takes the labels as they are. At the start each class has a chance of a third, so the cost
# is ln 3 = 1.099.

model = sw.fit(x, y, model="softmax", solver="gd", lr=0.1, epochs=1000, log_every=100)

# %%
# The one-hot row picks out the chance of the true class. Here is the last cost again, by hand:

chances = model.predict_proba(x)
print(np.mean(-np.sum(onehot * np.log(chances), axis=1)).round(6))

# %%
# The chances for a new case, and the likeliest class:

print(model.predict_proba([[4, 3]]).round(3), model.predict([[4, 3]]))

# %%
# Try it on your own table, with a target that has three or more labels.
#
#     slopewise fit your.csv --target species --solver gd
