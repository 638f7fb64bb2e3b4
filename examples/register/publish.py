"""Write a made-up register of bakeries to snapshots/, for each day of March 2031 that is named."""

import csv
import random
import sys
from pathlib import Path

TOWNS = ["Northam", "Eastby", "Southwick", "Weston"]


def register_on(day: int) -> dict[int, str]:
    """Each member's town. It starts with 200, and every day one joins, one moves and one leaves."""
    chance = random.Random(0)
    towns = {id: chance.choice(TOWNS) for id in range(1, 201)}
    for newcomer in range(201, 200 + day):
        mover, leaver = chance.sample(sorted(towns), 2)
        towns[mover] = chance.choice([town for town in TOWNS if town != towns[mover]])
        del towns[leaver]
        towns[newcomer] = chance.choice(TOWNS)
    return towns


def publish(day: int) -> None:
    path = Path(f"snapshots/register-2031-03-{day:02}.csv")
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        rows = ((id, f"Bakery {id}", town) for id, town in register_on(day).items())
        csv.writer(file).writerows([("id", "name", "town"), *rows])


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        publish(int(argument))
