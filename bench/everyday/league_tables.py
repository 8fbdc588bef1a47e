"""Rank a league after every round, and follow each team's form."""

import random
from itertools import accumulate, chain, groupby, permutations
from operator import itemgetter

FAMILY = "containers"


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    teams = [f"team {letter}" for letter in "ABCDEFGHIJKL"]
    seasons = [
        {pair: (rng.randrange(4), rng.randrange(3)) for pair in permutations(teams, 2)}
        for _ in range(max(1, int(170 * scale)))
    ]
    return teams, seasons


def play(teams, scores):
    table = {team: {"name": team, "points": 0, "goals": 0, "form": []} for team in teams}
    leaders = []
    for played, (home, away) in enumerate(permutations(teams, 2), 1):
        scored, conceded = scores[home, away]
        for team, margin in ((home, scored - conceded), (away, conceded - scored)):
            row = table[team]
            points = 3 if margin > 0 else 1 if margin == 0 else 0
            row["points"] += points
            row["goals"] += margin
            row["form"].append(points)
        if played % 3 == 0:
            ranking = sorted(table.values(), key=lambda row: (-row["points"], -row["goals"], row["name"]))
            leaders.append(ranking[0]["name"])
    winner = max(table.values(), key=itemgetter("points", "goals"))
    streak = max(len(list(games)) for _, games in groupby(winner["form"]))
    return leaders.count(winner["name"]), streak, list(accumulate(winner["form"]))


def run(teams, seasons):
    results = [play(teams, scores) for scores in seasons]
    return [result[:2] for result in results], sum(chain.from_iterable(result[2] for result in results))
