import html
import re
from pathlib import Path

import pytest
from apprise.plugins.telegram import NotifyTelegram

from chainflow.notify.channel import send
from chainflow.notify.notice import Notice

KEY = "0123456789abcdef" * 2
AWKWARD = "expected <class 'int'> & a_b_c *x* `y` [z](u) &lt; C:\\new"


def shown(post):
    """What Telegram displays: its markup is gone, and its escapes are undone."""
    if post["parse_mode"] == "HTML":
        return html.unescape(re.sub("<[^>]*>", "", post["text"]))
    return re.sub(r"\\(.)|[*_`\[\]()]", lambda found: found[1] or "", post["text"])


@pytest.mark.parametrize("options", ["", "?format=markdown&mdv=2"])
def test_text_that_looks_like_markup_arrives_intact(webhook, telegram, options):
    send(Notice(AWKWARD, AWKWARD, "error"), KEY, telegram + options, Path())
    assert re.split("[\r\n]+", shown(webhook.posts[0])) == [AWKWARD, AWKWARD, f"Key: {KEY}"]


@pytest.mark.parametrize("options", ["", "?format=markdown&mdv=2", "?overflow=split"])
@pytest.mark.parametrize("text", ["x", "a <b> & c_d.\n"])
@pytest.mark.parametrize("limit", [160, 4096])
def test_a_long_message_keeps_its_key(webhook, telegram, monkeypatch, options, text, limit):
    monkeypatch.setattr(NotifyTelegram, "body_maxlen", limit)
    send(Notice(text * 200, text * 9000, "error").as_plain_text(), KEY, telegram + options, Path())
    (post,) = webhook.posts
    assert shown(post).splitlines()[-1] == f"Key: {KEY}"
    assert limit / 3 < len(post["text"]) <= limit
