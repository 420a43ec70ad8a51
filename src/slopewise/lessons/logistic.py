# %%
# Logistic regression: hours of study, pass or fail
#
# Now the answer is 1 (pass) or 0 (fail). The sigmoid bends a line into a chance between 0 and 1.
#
#     hypothesis   h(x) = sigmoid(w * x + b),  where sigmoid(z) = 1 / (1 + exp(-z))
#     cost         mean(-y * ln(h(x)) - (1 - y) * ln(1 - h(x)))
#
# This cost, the cross-entropy, is large when the model is sure and wrong. At the start every chance
# is a half, and the cost is ln 2 = 0.693. Accuracy is the share of students whose likelier result is the
# true one.

import slopewise as sw

hours = [[2], [4], [6], [8], [10], [12], [14]]
passed = [0, 0, 0, 1, 1, 1, 1]
model = sw.fit(hours, passed, solver="gd", lr=0.1, epochs=2000, log_every=200)

# %%
# The chance of passing after 5, 7 and 9 hours (column 0 is the chance of failing, and column 1 of passing):

print(model.predict_proba([[5], [7], [9]])[:, 1].round(3))

# %%
# A second input, the number of private lessons, needs only a second weight:
#
#     hypothesis   h(x) = sigmoid(w1 * x1 + w2 * x2 + b)

both = [[2, 3], [4, 3], [6, 4], [8, 6], [10, 7], [12, 8], [14, 9]]
model = sw.fit(both, passed, solver="gd", lr=0.1, epochs=2000, log_every=200)

# %%
# The chance for a new student, who studied for 7 hours and took 6 lessons:

print(model.predict_proba([[7, 6]])[0, 1].round(3))

# %%
# The cost is still falling, and always will be. A line splits these passes from the fails without one
# mistake, so larger weights are always surer, and always right. The model noticed:

print(model.findings[0])

# %%
# Try it on your own table, with a target that has two values.
#
#     slopewise fit your.csv --target passed --solver gd --out model.json
#     slopewise predict model.json new.csv
