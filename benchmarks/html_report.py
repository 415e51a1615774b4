"""How long the HTML report of 100,000 distinct stacks takes to write, to open and to use.

    python benchmarks/html_report.py

Needs playwright, and chromium on PATH. Exits with status 1 if opening takes over 2 s.
"""

import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from selfprof._model.profile import CPU, SAMPLES, Frame, IndexedSample, Location, ProfileData
from selfprof._reports import html

STACKS = 100_000
FUNCTIONS = 20_000
DEPTH = 60
RUNS = 5
MAX_OPEN_SECONDS = 2

# Seconds until the frame after the action has been drawn.
TIMED = """async (action) => {
  const start = action ? performance.now() : 0;
  const byId = (id) => document.getElementById(id);
  if (action === "invert") byId("invert").click();
  if (action === "search") Object.assign(byId("search"), { value: "function_12" }).oninput();
  if (action === "filter") {
    Object.assign(document.querySelector("select"), { selectedIndex: 1 }).onchange();
  }
  while (document.body?.getAttribute("aria-busy") !== "false") {
    await new Promise(requestAnimationFrame);
  }
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return (performance.now() - start) / 1000;
}"""


def profile(shared: bool) -> ProfileData:
    """With `shared`, a stack branches off an earlier one, as in a real program."""
    chance = random.Random(1)
    locations = [
        Location((Frame(f"package.module_{n // 40}.function_{n}", "python", f"{n // 40}.py", n),))
        for n in range(FUNCTIONS)
    ]
    stacks: list[tuple[int, ...]] = []
    for _ in range(STACKS):
        callers = chance.choice(stacks)[chance.randint(2, 12) :] if shared and stacks else ()
        stacks.append((*chance.choices(range(FUNCTIONS), k=DEPTH - len(callers)), *callers))
    assert len(set(stacks)) == STACKS
    samples = [
        IndexedSample(stack, (("endpoint", f"GET /{n % 20}"),), (1, 10**7), 10**18 + n * 10**7)
        for n, stack in enumerate(stacks)
    ]
    return ProfileData((SAMPLES, CPU), locations, samples, period=10**7, start_ns=10**18)


def cpu_by_process(browser: Browser) -> Counter[int]:
    found = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return Counter({process["id"]: process["cpuTime"] for process in found})


def visit(browser: Browser, path: Path) -> dict[str, float]:
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    before = cpu_by_process(browser)
    page.goto(path.as_uri(), wait_until="commit")
    seconds = {"open": page.evaluate(TIMED, "")}
    seconds["its CPU in all processes"] = (cpu_by_process(browser) - before).total()
    seconds |= {action: page.evaluate(TIMED, action) for action in ("search", "invert", "filter")}
    page.close()
    return seconds


def main() -> int:
    slowest = 0.0
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"{STACKS:,} stacks of {DEPTH} frames; median of {RUNS}; Chromium {browser.version}")
        path = Path(directory) / "report.html"
        for name, shared in ("shared callers", True), ("random frames", False):
            data = profile(shared)
            started = time.process_time()
            size = path.write_bytes(html.encode(data))
            print(f"{name}: {size / 1e6:.1f} MB, written in {time.process_time() - started:.2f} s")
            runs = [visit(browser, path) for _ in range(RUNS)]
            medians = {action: statistics.median(run[action] for run in runs) for action in runs[0]}
            print("  " + ", ".join(f"{action} {it:.2f} s" for action, it in medians.items()))
            slowest = max(slowest, medians["open"])
    return int(slowest > MAX_OPEN_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
