"""The store, fed with made-up rows through the post of a task's wait, which can say anything."""

import textwrap

import pytest
from support import run_program

FEEDING = """
import marshal, random
from collections import Counter
from selfprof._formats.spool import reader
from selfprof._formats.spool.decoder import decode_totals
from selfprof._model.recording import PythonFrame, unpack_stack
from selfprof._native._core import lib
from selfprof._record import labels, posts, sampler
from selfprof._record.subscriptions import Stream, Totals
from selfprof._support.options import Options

WALL = Options(mode="wall")

def subscribe(*subscriptions):
    client = sampler.Client()
    client.options, client.subscriptions = WALL, subscriptions
    sampler.current().subscribe(client)
    return client

def feed(names, wall_ns, request=0, **pairs):
    frames = tuple(("made", name, "made.py", 1, 2) for name in names)
    held = request.to_bytes(8) + labels.encode(pairs)
    posts.post(lib.SP_TASK_WAITED, wall_ns, marshal.dumps((0, held, frames), 2))

def made(*recordings):
    for _, frames, rows in recordings:
        for row in rows:
            *stack, _ = [frames[it] for it in unpack_stack(row.stack)]
            if stack and isinstance(stack[0], PythonFrame) and stack[0].code.module == "made":
                pairs = {k: v for k, v in row.labels if k not in ("pid", "state")}
                yield tuple(it.code.qualname for it in stack), pairs, row.values
"""


@pytest.fixture
def program(tmp_path):
    return lambda source, *words: run_program(tmp_path, FEEDING + textwrap.dedent(source), *words)


THINNING = """
chance, users = random.Random(1), int(sys.argv[1])
totals, roomy = Totals(WALL, 200_000), Totals(WALL, 64 << 20)
client = subscribe(totals, roomy)
by_root, by_user = Counter(), Counter()
for batch in range(60):  # nearly every stack is new, and their roots drift as phases do
    for _ in range(500):
        root, user = f"root{int(chance.random() * 60 < batch)}", chance.randrange(users)
        wall_ns = chance.choice([500, 1000, 4000])
        stack = [*(f"f{chance.randrange(40)}" for _ in range(6)), root]
        feed(stack, wall_ns, team=chance.randrange(users), user=user)
        by_root[root] += wall_ns
        by_user[user] += wall_ns
    feed(["hot"], 100_000, user=0), by_user.update({0: 100_000})
    lib.sp_flush(False)
sampler.current().unsubscribe(client)
result = decode_totals(totals.take_whole())
rows = list(made(result))
def waited(recording):  # this thread's own waits may be pooled with the made-up ones
    return sum(it.values[2] for it in recording.rows if not it.values[1])
for stack, pairs, (_, _, wall_ns) in rows:
    by_root[stack[-1]] -= wall_ns
    by_user[pairs["user"]] -= wall_ns
print(json.dumps({
    "rows": len(rows),
    "count": sum(values[0] for *_, values in rows),
    "error": by_root["root1"],
    "deviation": sum(values[2] ** 2 / 4 for stack, _, values in rows if len(stack) > 1) ** 0.5,
    "hot": -by_root["hot"],
    "errors by user": sorted(set(by_user.values())),
    "error of total": waited(result) - waited(decode_totals(roomy.take_whole())),
    "notices": result.window.notices,
}))
"""


def test_thinning_keeps_totals_labels_and_heavy_stacks_exact_and_shares_fair(program):
    found = program(THINNING, 3)
    assert 200_000 / 300 / 4 < found["rows"] <= 200_000 / 200
    assert (found["count"], found["hot"], found["errors by user"]) == (30_060, 6_000_000, [0])
    assert abs(found["error"]) < 4 * found["deviation"]  # of a coin for each row
    assert "a fair choice" in found["notices"][0]


def test_too_many_kinds_of_labels_are_pooled_too(program):
    found = program(THINNING, 900)
    assert found["rows"] <= 200_000 / 200
    assert found["error of total"] == 0


def test_rows_come_back_from_a_spool_and_a_table_through_every_sweep(program, tmp_path):
    source = """
    chance = random.Random(2)
    texts = ["", "a", "naïve 数 🔥", "x" * 150]
    numbers = [0, -1, 1 << 31, -(1 << 31) - 1, (1 << 63) - 1, -(1 << 63) + 1]
    stream, totals = Stream(WALL, "x.spool"), Totals(WALL, 64 << 20)
    client = subscribe(stream, totals)
    stream.attach(os.open("x.spool", os.O_WRONLY | os.O_CREAT))
    fed, stack = Counter(), ()
    for number in range(30_000):  # far more stacks and frames than lie between two sweeps
        root = stack[-chance.randrange(30):][-30:]
        stack = (f"new{number}{chance.choice(texts) * 3}", *root) if number % 3 else stack or ("f",)
        pairs = {f"key{it}": chance.choice(texts + numbers) for it in range(chance.randrange(3))}
        wall_ns = 1 + chance.getrandbits(chance.randrange(50))
        feed(stack, wall_ns, **pairs)
        fed[stack, str(pairs)] += wall_ns
        if number % 300 == 0:
            lib.sp_flush(False)
    sampler.current().unsubscribe(client)
    def sums(*recordings):
        found = Counter()
        for stack, pairs, values in made(*recordings):
            found[stack, str(pairs)] += values[2]
        return found
    both = sums(*reader.read("x.spool")), sums(decode_totals(totals.take_whole()))
    print(json.dumps([it == fed for it in both]))
    """
    assert program(source) == [True, True]
    assert (tmp_path / "x.spool").read_bytes().count(b"\x89SPOOL") > 2


def test_labels_are_capped_in_each_interval(program):
    source = """
    totals = Totals(WALL, 16 << 20, 1 << 20)
    client = subscribe(totals)
    found = []
    for interval in range(2):
        for number in range(1500):
            feed(["f"], 1, user=1500 * interval + number, **{f"key{number}": 1})
        rows = list(made(decode_totals(totals.take_interval())))
        users = Counter()
        for _, pairs, values in rows:
            users[pairs["user"]] += values[0]
        keys = {key for _, pairs, _ in rows for key in pairs}
        found.append([len(users), users["[other]"], len(keys) <= 64])
    sampler.current().unsubscribe(client)
    print(json.dumps([found, sum(it[2][0] for it in made(decode_totals(totals.take_whole())))]))
    """
    assert program(source) == [[[1001, 500, True]] * 2, 3000]


def test_the_requests_of_an_endpoint_add_up_whenever_their_labels_come(program):
    source = """
    stream, totals = Stream(WALL, "x.spool"), Totals(WALL, 1 << 20)
    client = subscribe(stream, totals)
    stream.attach(os.open("x.spool", os.O_WRONLY | os.O_CREAT))
    name = labels.encode({"endpoint": "GET /", "own": "of the request"})
    for request in range(1, 2001):
        feed(["view"], 1, request, own="of the block")
        if request % 50 == 0:
            lib.sp_flush(False)  # the row is written before its request has ended
        posts.post(lib.SP_REQUEST_ENDED, request, name)
        feed(["view"], 1, request, own="of the block")
    sampler.current().unsubscribe(client)
    streamed = Counter(str(pairs) for _, pairs, _ in made(*reader.read("x.spool")))
    print(json.dumps([list(made(decode_totals(totals.take_whole()))), streamed]))
    """
    pairs = {"endpoint": "GET /", "own": "of the block"}
    assert program(source) == [[[["view"], pairs, [4000, 0, 4000]]], {str(pairs): 4000}]


def test_each_subscriber_gets_what_it_asked_for_beside_one_that_asks_for_more(program):
    source = """
    selfprof.start(hz=250, labels={"who": "outer"})
    with selfprof.profile("all.spool", hz=250, mode="wall"):
        burn(0.4), time.sleep(0.2)
    plain = selfprof.stop()
    def burning(profile): return profile.filter(focus="__main__.burn").samples()
    whole = selfprof.load("all.spool", interpreter_frames=True, dwarf=False)
    print(json.dumps([
        {
            "depth": min(len(it.frames) for it in burning(profile) if it.cpu_ns),
            "most in one": max(it.count for it in profile.samples()),
            "keys": sorted({key for it in profile.samples() for key in it.labels}),
            "waits": profile.wall_ns > profile.cpu_ns,
        }
        for profile in (plain, whole)
    ]))
    """
    plain, whole = program(source)
    assert plain.pop("most in one") > 1 and whole.pop("depth") > 4
    assert plain == {"depth": 2, "keys": ["pid", "thread", "who"], "waits": False}
    assert whole == {"most in one": 1, "keys": ["pid", "state", "thread"], "waits": True}


TRACES = """
totals, roomy, stream = Totals(WALL, 200_000), Totals(WALL, 16 << 20), Stream(WALL, "x.spool")
client = subscribe(totals, roomy, stream)
stream.attach(os.open("x.spool", os.O_WRONLY | os.O_CREAT))
chance, fed = random.Random(1), Counter()
def trace(name, wall_ns, view):
    feed([f"f{chance.randrange(int(sys.argv[1]))}", view], wall_ns, trace_id=name, view=view)
    fed[name] += wall_ns
for number in range(6000):
    trace(f"t{number}", 1000, f"view{number % 3}")
    if number % 10 == 0:
        trace("slow", 5000, "slow")
    if number % 500 == 0:
        sampler.current().flush()
sampler.current().unsubscribe(client)
def sums(key, *recordings):
    found = Counter()
    for _, pairs, values in made(*recordings):
        found[pairs[key]] += values[2]
    return found
small = decode_totals(totals.take_whole())
kept = sums("trace_id", small)
assert sums("trace_id", *reader.read("x.spool")) == fed
assert sums("trace_id", decode_totals(roomy.take_whole())) == fed
assert kept.pop("[other]") and all(fed[name] == it for name, it in kept.items())
from selfprof._symbols.symbolizer import Symbolizer
notices = Symbolizer(WALL).symbolize(small).notices
print(json.dumps([kept["slow"], len(small.rows), sums("view", small), notices]))
"""


@pytest.mark.parametrize("stacks", [5, 100_000])
def test_ids_are_not_capped_and_a_full_table_keeps_those_of_the_costliest_traces(program, stacks):
    slow_ns, rows, by_view, notices = program(TRACES, stacks)
    assert slow_ns == 3_000_000
    assert rows < 1000
    assert by_view == {"slow": 3_000_000, **{f"view{it}": 2_000_000 for it in range(3)}}
    assert any("too many traces" in it for it in notices)
    assert any("too many distinct stacks" in it for it in notices) or stacks == 5


def test_each_cap_that_was_hit_has_a_notice(program):
    source = """
    from selfprof._symbols.symbolizer import Symbolizer
    totals = Totals(WALL, 16 << 20)
    subscribe(totals)
    found = []
    for keys, values in (1, 1000), (1, 1001), (70, 70):
        for number in range(values):
            feed(["f"], 1, **{f"key{number % keys}": number})
        data = Symbolizer(WALL).symbolize(decode_totals(totals.take_interval()))
        assert not any("[other]" in dict(it.labels) for it in data.samples)
        found.append([it for it in data.notices if "too many" in it])
    print(json.dumps(found))
    """
    assert program(source) == [
        [],
        ["the label key0 had too many values, so some of them became [other]"],
        ["there were too many label keys, so some samples lack some of their labels"],
    ]
