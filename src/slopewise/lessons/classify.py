# %%
# Classify a real table: from file to accuracy
#
# The file has measurements of 344 penguins (Gorman, Williams and Fraser, 2014). Can they tell a male
# from a female? The model is that of the logistic lesson, with a weight for each column: w . x is
# short for w1 * x1 + w2 * x2 + w3 * x3.
#
#     hypothesis   h(x) = sigmoid(w . x + b)
#     cost         mean(-y * ln(h(x)) - (1 - y) * ln(1 - h(x)))
#
# We hold out a quarter of the rows, to measure the accuracy on penguins that the model has never seen.

from importlib.resources import files

import slopewise as sw

table = str(files("slopewise.lessons") / "penguins.csv")
columns = ["bill_length_mm", "bill_depth_mm", "body_mass_g"]
slow = sw.fit(table, target="sex", features=columns, test_size=0.25, solver="gd", log_every=200)

# %%
# The accuracy is stuck at a coin toss, as often happens to plain descent on real tables. A step short
# enough for grams, in their thousands, hardly moves the weights of the millimetres:

print(slow.findings[0])

# %%
# The default solver scales the columns for you and goes straight to the lowest cost. In its summary,
# coef holds the weights and log loss is the cost. Under Fit, compare the held-out accuracy with the
# baseline, which always guesses the commoner class.

model = sw.fit(table, target="sex", features=columns, test_size=0.25)
print(model)

# %%
# Try it on your own table.
#
#     slopewise fit your.csv --target label --test-size 0.25
