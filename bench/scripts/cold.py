"""Text processing with small functions and objects. Nothing in it can be compiled."""

import collections
import random
import re
import sys

LINE = re.compile(r"(\S+) (GET|POST) (\S+) (\d+)")


class Request:
    def __init__(self, host, method, path, status):
        self.host, self.method, self.path, self.status = host, method, path, int(status)

    @property
    def section(self):
        return self.path.split("/")[1]

    def failed(self):
        return self.status >= 400


def make_line(rng):
    path = "/".join(rng.choice(["docs", "api", "img", "blog"]) for _ in range(3))
    method, status = rng.choice(["GET", "POST"]), rng.choice([200, 200, 404, 500])
    return f"host{rng.randrange(50)} {method} /{path} {status}"


def parse(line):
    match = LINE.match(line)
    return Request(*match.groups()) if match else None


def main():
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    rng = random.Random(5)
    failures = collections.Counter()
    for _ in range(int(500_000 * scale)):
        request = parse(make_line(rng))
        if request.failed():
            failures[request.section, request.method] += 1
    for key, count in sorted(failures.items()):
        print(*key, count)


main()
