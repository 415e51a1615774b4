"""The manual's examples run, and its links lead somewhere.

A `python` block is a whole program. A `py` block is a recipe, to be put in the reader's own.
The `console` blocks, which show their output, are run by test_task_pages.py.
"""

import os
import re
import shlex
import shutil
import sys

import pytest
from support import ROOT, go_pprof, package, run, run_python, tool

import selfprof
from selfprof._support.options import DEFINITIONS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.M | re.S)
    return {
        f"{page.stem}-{number}": source
        for page in PAGES
        for number, source in enumerate(pattern.findall(page.read_text()))
    }


PROGRAMS, RECIPES = blocks("python"), blocks("py")

CALL = """
from wsgiref.util import setup_testing_defaults
def get(application, path):
    environ = {"PATH_INFO": path, "HTTP_AUTHORIZATION": "Bearer secret"}
    setup_testing_defaults(environ)
    return b"".join(application(environ, lambda *_: None))
"""
KEEP = """
get(application, "/")
open("x.pb.gz", "wb").write(get(application, "/debug/pprof/profile"))
"""
DJANGO = """
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
urlpatterns = [path("", lambda request: HttpResponse(work()))]
settings.configure(
    ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__, MIDDLEWARE=MIDDLEWARE, SELFPROF=SELFPROF
)
application = get_wsgi_application()
"""
FASTAPI = """
import asyncio
app.get("/")(lambda: work())
async def get(path):
    async def send(message):
        file.write(message.get("body", b""))
    headers = [(b"authorization", b"Bearer secret")]
    scope = dict(type="http", method="GET", path=path, headers=headers, query_string=b"")
    with open("x.pb.gz", "wb") as file:
        await app(scope, None, send)
for path in "/", "/debug/pprof/profile":
    asyncio.run(get(path))
"""
SINK = """
import http.server, threading
class Sink(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
sink = http.server.HTTPServer(("127.0.0.1", 0), Sink)
threading.Thread(target=sink.serve_forever, daemon=True).start()
"""
WORK = """
import time
def work():
    end = time.thread_time() + 0.6
    while time.thread_time() < end:
        sum(range(1000))
    return "done"
"""

# By a word of the recipe: the package that it needs, what comes before it, and what comes after.
SURROUNDINGS = {
    "contrib.django": ("django", "MIDDLEWARE = []", DJANGO + KEEP),
    "slow_requests": (
        "django",
        'MIDDLEWARE = ["selfprof.contrib.django.ProfilerMiddleware"]',
        DJANGO + 'get(application, "/")',
    ),
    "contrib.flask": (
        "flask",
        "import flask; application = app = flask.Flask(__name__); app.get('/')(work)",
        KEEP,
    ),
    "add_middleware": ("fastapi", "import fastapi; app = fastapi.FastAPI()", FASTAPI),
    "contrib.wsgi": (
        "wsgiref",
        "application = lambda *_: [work().encode()]",
        "get(application, 0)",
    ),
    "contrib.celery": ("celery", "import celery", "celery.Celery().task(work).apply()"),
    "contrib.rq": (
        "rq",
        "import rq, types; rq.Worker.perform_job = lambda *_: work()",
        "job, worker = types.SimpleNamespace(func_name='f'), types.SimpleNamespace(is_horse=True)\n"
        "rq.Worker.perform_job(worker, job)",
    ),
    "profile.filter": (
        "selfprof",
        "import selfprof; selfprof.start('x.pb.gz'); work(); profile = selfprof.stop()",
        "",
    ),
    "service_name": (
        "selfprof",
        "import selfprof" + SINK,
        "work(); selfprof.stop().write('x.pb.gz'); assert not selfprof.stats()['failures']",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs(tmp_path, name):
    assert "Traceback" not in run_python(tmp_path, PROGRAMS[name]).stderr


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_a_profile_of_the_work(tmp_path, name):
    recipe = re.sub(r"/var/lib/\w+", ".", RECIPES[name])
    recipe = re.sub(r'"https://.*?"', 'f"http://127.0.0.1:{sink.server_port}"', recipe)
    needed, before, after = next(it for word, it in SURROUNDINGS.items() if word in recipe)
    package(needed)
    env = {"PROFILE_TOKEN": "secret", "TMPDIR": str(tmp_path)}
    run_python(tmp_path, "\n".join([WORK, CALL, before, recipe, after]), env=env)
    assert selfprof.load(tmp_path).filter(focus="__main__.work").cpu_ns > 0


ENDLESS = "http|&| top |--pid"


def commands(*start):
    """Those that end by themselves, and need no server."""
    lines = [line for block in blocks("sh").values() for line in block.splitlines()]
    split = [shlex.split(it, comments=True) for it in lines if not re.search(ENDLESS, it)]
    return [words[len(start) :] for words in split if tuple(words[: len(start)]) == start]


def test_the_commands_run(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "profiles").mkdir()
    for name in "app.py", "job.py", "train.py", "package/module.py":
        (tmp_path / name).write_text("sum(range(10**7))")
    (tmp_path / "Makefile").write_text("all:\n\tpython job.py")
    (tmp_path / "test_it.py").write_text("def test(): sum(range(10**7))")
    env = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    tool("make"), package("xdist")
    for words in (it for it in commands("pytest") if "--selfprof" in " ".join(it)):
        run(sys.executable, "-m", "pytest", *words, cwd=tmp_path)
    first = ["run", "-o", "job.pb.gz", ROOT / "examples/mixed.py"]
    run(sys.executable, "-m", "selfprof", *first, cwd=tmp_path)
    for name in "app", "web1", "web2", "old", "new", "profiles/one":
        shutil.copy(tmp_path / "job.pb.gz", tmp_path / f"{name}.pb.gz")
    ours, theirs = commands("selfprof"), commands("go", "tool", "pprof")
    assert len(ours) >= 8 and len(theirs) >= 3
    for words in ours:
        run(sys.executable, "-m", "selfprof", *words, cwd=tmp_path, env=env)
    for words in theirs:
        assert "__main__." in go_pprof(*words, cwd=tmp_path).stdout


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists() and (not anchor or anchor in anchors(target)), (target, anchor)


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert {it.resolve() for it in pages} <= {target for target, _ in links(readme)}


def test_the_pages_that_comments_name_exist():
    folders = [ROOT / it for it in ("selfprof", "examples", "tests")]
    sources = [it for top in folders for it in top.rglob("*") if it.suffix in (".py", ".c", ".h")]
    named = {name for it in sources for name in re.findall(r"docs/[\w/-]+\.md", it.read_text())}
    assert named and [it for it in named if not (ROOT / it).exists()] == []


def test_the_reference_has_every_option():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert [name for name in DEFINITIONS if f"`{name}`" not in page] == []


@pytest.mark.parametrize("command", ["run", "record", "report", "diff", "top"])
def test_the_reference_has_every_flag(command):
    def flags(text):
        return set(re.findall(r"--(?:no-)?([a-z][\w-]+)", text))

    offered = flags(run(sys.executable, "-m", "selfprof", command, "--help").stdout)
    assert offered and offered <= flags((ROOT / "docs/reference/cli.md").read_text())
