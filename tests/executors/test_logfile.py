import random

from chainflow.executors.logfile import TAIL_BYTES, LogFile


def test_secrets_are_masked_however_the_output_is_cut(tmp_path):
    text, chance = b"a hunter2 b hunter22 abab hunte hunter2", random.Random(1)
    for trial in range(200):
        log = LogFile(tmp_path / f"{trial}.log", ["hunter2", "hunter22", "abab"])
        cuts = sorted(chance.sample(range(len(text)), 8))
        for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
            log.write(text[start:end])
        log.close()
        assert (tmp_path / f"{trial}.log").read_bytes() == b"a *** b *** *** hunte ***"


def test_a_log_over_its_limit_keeps_its_start_and_its_end(tmp_path):
    log = LogFile(tmp_path / "log", limit=100)
    for piece in (b"first\n", *[b"x" * 1000] * 200, b"\nlast\n"):
        log.write(piece)
    log.close()
    content = (tmp_path / "log").read_bytes()
    assert (content[:6], content[-5:]) == (b"first\n", b"last\n")
    assert f"{200_012 - 100 - TAIL_BYTES:,} bytes are left out".encode() in content
    assert len(content) < TAIL_BYTES + 200


def test_a_little_output_waits_until_the_log_can_be_written(tmp_path):
    (in_the_way := tmp_path / "logs").touch()
    log = LogFile(tmp_path / "logs/log")
    log.write(b"early\n")
    in_the_way.unlink()
    log.write(b"late\n")
    log.close()
    assert ((tmp_path / "logs/log").read_bytes(), log.loss) == (b"early\nlate\n", None)
