"""Counts the visitors in a log, slowly. docs/slow-script.md finds out why."""

import json


def make_log(count):
    return [json.dumps({"user": f"user-{n % 9000}", "page": f"/{n % 50}"}) for n in range(count)]


def count_visitors(log):
    seen = []
    for line in log:
        user = json.loads(line)["user"]
        if user not in seen:
            seen.append(user)
    return len(seen)


if __name__ == "__main__":
    print(count_visitors(make_log(15_000)), "visitors")
