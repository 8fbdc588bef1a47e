"""Learn word vectors from a stream, adding a row to the table for each new word."""

from typing import Any

import numpy as np

import tracejit
from tracejit import Variable

TOPICS = [
    ["cat", "dog", "fox", "hen", "owl", "pig"],
    ["red", "blue", "green", "pink", "grey", "gold"],
    ["oak", "elm", "ash", "fir", "yew", "pine"],
]
WIDTH = 8


def surprise(vectors: np.ndarray, strangers: np.ndarray) -> Any:
    """Low when the words of a sentence are alike, and unlike words picked at random."""
    together = np.logaddexp(0, -(vectors @ vectors.T)).mean()
    return together + np.logaddexp(0, vectors @ strangers.T).mean()


@tracejit.jit
def learn(table: Variable, words: np.ndarray, strangers: np.ndarray, fresh: np.ndarray) -> Any:
    """One step. The table's new length is no reason to trace it again."""
    if len(fresh):
        table.assign(np.concatenate([table, fresh]))
    loss, (near, far) = tracejit.value_and_grad(surprise, (0, 1))(table[words], table[strangers])
    table.scatter_sub(words, 0.5 * near)
    table.scatter_sub(strangers, 0.5 * far)
    return loss


def main() -> dict[str, str]:
    rng = np.random.default_rng(0)
    table = Variable(np.empty((0, WIDTH)), name="embedding", validate_shape=False)
    rows: dict[str, int] = {}
    for step in range(1500):
        topic = TOPICS[rng.integers(min(1 + step // 100, len(TOPICS)))]
        sentence = [str(word) for word in rng.choice(topic, 3, replace=False)]
        words = np.array([rows.setdefault(word, len(rows)) for word in sentence])
        fresh = rng.normal(0, 0.1, (len(rows) - len(table), WIDTH))
        learn(table, words, rng.integers(len(rows), size=4), fresh)

    directions = table / np.linalg.norm(table, axis=1, keepdims=True)
    likeness = directions @ directions.T - 2 * np.eye(len(rows))
    nearest = {word: list(rows)[likeness[row].argmax()] for word, row in rows.items()}
    print(f"{len(table)} words, {learn.stats().traces} traces")
    for topic in TOPICS:
        print(f"nearest to {topic[0]}: {nearest[topic[0]]}")
    return nearest


if __name__ == "__main__":
    main()
