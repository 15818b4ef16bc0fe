"""prof beside its peers. `scripts/bench` runs this in an empty folder."""
