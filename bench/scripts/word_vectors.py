# Factorise a table of co-occurrences by stochastic gradient descent, as exported from a notebook.
import sys

import numpy as np

scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0

# %% Data
rng = np.random.default_rng(0)
n_words, rank = 300, 16
truth = rng.normal(size=(n_words, 4))
rows = rng.integers(n_words, size=20_000)
cols = rng.integers(n_words, size=20_000)
scores = (truth[rows] * truth[cols]).sum(axis=1) + rng.normal(0, 0.1, len(rows))

# %% Model
W = rng.normal(0, 0.1, (n_words, rank))
C = rng.normal(0, 0.1, (n_words, rank))
learning_rate, decay = 0.02, 0.01


def predict(i, j):
    return W[i] @ C[j]


# %% Training
losses = []
for epoch in range(max(int(40 * scale), 1)):
    total = 0
    for k in rng.permutation(len(scores)):
        i, j = rows[k], cols[k]
        error = scores[k] - predict(i, j)
        w = W[i].copy()
        W[i] += learning_rate * (error * C[j] - decay * W[i])
        C[j] += learning_rate * (error * w - decay * C[j])
        total += error**2
    losses.append(total / len(scores))
    learning_rate *= 0.97
    if epoch % 10 == 0:
        print("epoch %d, loss %.4f" % (epoch, losses[-1]))

# %% Check
residuals = [score - predict(i, j) for i, j, score in zip(rows, cols, scores)]
print("RMSE %.4f" % np.sqrt(np.mean(np.square(residuals))))
