"""In wall mode, a server's wait for connections is parked, and its requests' waits are not."""

from collections import Counter

import pytest
from support import names
from web.serving import TOKEN, gunicorn, running, uvicorn, uwsgi, wait_until


@pytest.mark.parametrize(
    "command",
    [
        lambda: gunicorn("--workers=1", "flask_app:app"),
        lambda: uwsgi("--module=flask_app:app", "--threads=2"),
        lambda: uvicorn("fastapi_app:app"),
    ],
    ids=["gunicorn", "uwsgi", "uvicorn"],
)
def test_an_idle_server_is_parked(tmp_path, command):
    def is_parked():
        profile, blocked = server.profile(0.3), Counter()
        for sample in profile.filter(labels={"state": "blocked"}).samples():
            blocked[sample.labels.get("parked")] += sample.wall_ns
            if "[awaiting]" not in names(sample):
                blocked["thread", sample.labels["thread"]] += sample.wall_ns
        assert all(blocked[it] <= profile.duration_ns for it in blocked if type(it) is tuple)
        return blocked["yes"] > 10 * blocked[None]

    with running(tmp_path, command(), mode="wall", token=TOKEN) as server:
        server.visit(["/nap"])
        nap = server.profile().filter(labels={"endpoint": "GET /nap", "state": "blocked"})
        wait_until(is_parked)
    assert nap.wall_ns > 0.25e9 and nap.filter(labels={"parked": "yes"}).wall_ns == 0
