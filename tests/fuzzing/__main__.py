"""The command behind `make fuzz`."""

import itertools
import time
from collections import Counter
from contextlib import closing
from tempfile import TemporaryDirectory, mkdtemp

import click

from fuzzing.cases import KINDS
from fuzzing.supervisor import SOUND, Case, Supervisor, drawn, play


@click.command()
@click.option("--seconds", default=60.0, help="How long to go on.")
@click.option("--seed", default=0)
@click.option("--kind", "kinds", multiple=True, type=click.Choice([k.__name__ for k in KINDS]))
@click.option("--replay", metavar="KIND:SEED:N", help="Run one case unsupervised; keep its files.")
def main(seconds, seed, kinds, replay):
    """Feed nnrt damaged files and senseless models. The status is 1 if anything is found."""
    if replay:
        kind, *numbers = replay.split(":")
        click.echo(folder := mkdtemp(prefix="nnrt-fuzz-"))
        click.echo("\n".join(play(Case(kind, *map(int, numbers)), folder)))
        return
    counts, end = {kind.__name__: Counter() for kind in KINDS}, time.monotonic() + seconds
    with TemporaryDirectory() as folder, closing(Supervisor(folder)) as supervisor:
        for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            outcome = supervisor.run(case := drawn(seed, number, kinds))
            counts[case.kind][outcome.name] += 1
            if outcome.name not in SOUND:
                click.echo(f"== {case}: {outcome.name}\n{outcome.details}")
    counts["all"] = total = sum(counts.values(), Counter())
    for kind, found in counts.items():
        outcomes = ", ".join(f"{count} {name}" for name, count in found.most_common())
        click.echo(f"{kind:14}{found.total():7}  {outcomes}")
    raise SystemExit(bool(total.keys() - set(SOUND)))


if __name__ == "__main__":
    main()
