"""Text that databases, terminals and encoders stumble over."""

import random
import re

# What a file name or an argument can hold. A surrogate from U+DC80 on stands for a byte that is not UTF-8.
FOR_THE_SYSTEM = [
    *("M\udcfcller", "\udcff\udcfe", "é😀", "\ufffd", "\ufffd{dcfc}", "\\udcfc"),
    *("'", '"', "%s", "%2F", "<b>", "\x1b[31m", "\n", "\u202e", " "),
]
ANY = [*FOR_THE_SYSTEM, "\0", "\ud83d", "\ude00", "\ufffd{", "0000}", "{fffd}", "/", "[", "]", "{{"]


def texts(seed, count, pieces=ANY):
    """Different texts, which between them use every piece."""
    chance = random.Random(seed)
    dealt = chance.sample(pieces, len(pieces))
    found = {}
    while len(found) < count:
        mine = dealt[len(found) :: count] + chance.choices(pieces, k=chance.randint(1, 4))
        # Two halves that meet would be one character after a trip through JSON.
        found[re.sub("\ud83d(?=[\udc00-\udfff])", "\ud83d-", "".join(mine))] = None
    return list(found)


def long_text(seed, length=4000):
    """Text that does not compress, so that it takes its full length in an index."""
    return random.Random(seed).randbytes(length // 2).hex()
