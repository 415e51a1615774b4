"""The troubleshooting page is searched by message, so it must quote them as they are."""

import re

from support import ROOT

VARYING = r"…|SIGPROF|cycles"


def test_the_source_has_every_message_that_the_page_quotes():
    paths = [it for it in (ROOT / "selfprof").rglob("*") if it.suffix in (".py", ".c", ".h")]
    source = re.sub(r'"\n\s*f?"', "", "\n".join(it.read_text() for it in paths))
    page = (ROOT / "docs/reference/troubleshooting.md").read_text().partition("## Surprises")[0]
    quoted = re.findall(r"`(.+?)`", "\n".join(re.findall(r"^\| (.+?) \|", page, re.M)))
    fixed = [part.strip() for message in quoted for part in re.split(VARYING, message)]
    assert fixed
    assert [it for it in fixed if it not in source] == []
