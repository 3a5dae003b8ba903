"""Work out how long a run of a chain can take, for the property `ends_within`.

The answer has two sides. No run takes longer than the upper bound, which comes from the longest path through the
rules (`latest`), the waits for slots (`slots`) and, if need be, the solver (`encoding`). The slowest run that has
been played with a clock (`timeline`) is the lower bound. `bounds` narrows the gap between the two.
"""
