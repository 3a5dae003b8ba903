"""Each module looks for one kind of finding among the unrolled needs."""
