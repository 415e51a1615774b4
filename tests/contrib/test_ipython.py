"""The magics, in a real Jupyter kernel and in a terminal's IPython."""

import html
import sys

import pytest
from support import package, run

CELLS = {
    "load": "%load_ext selfprof",
    "define": (
        "import time\ndef slow(seconds):\n    end = time.thread_time() + seconds\n"
        "    while time.thread_time() < end:\n        for marked_line in range(20_000): pass\n"
        "    return 'result'"
    ),
    "cell": "%%selfprof --hz 200 -o 'my cell.folded'\n\nkept = slow(0.3)\nkept.upper()",
    "inspect": (
        "stack = max(_selfprof.samples(), key=lambda it: it.cpu_ns).frames\n"
        "print(kept, [(it.name, it.line) for it in stack][-1], stack[-2].name)"
    ),
    "line": "def outer(seconds):\n    it = %selfprof -q slow(seconds)\n    return it\nouter(0.1)",
    "error": "%selfprof slow(0.1) / {'a': 0}['a']",
    "mistake": "%selfprof --hz 0 print('ran')",
    "wall": "%%selfprof --mode wall\ntime.sleep(0.3)",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def outputs(folder):
    package("ipykernel")
    nbclient, notebooks = package("nbclient"), package("nbformat").v4
    config = package("traitlets.config").Config()
    config.KernelManager.transport, config.KernelManager.ip = "ipc", str(folder / "k")
    notebook = notebooks.new_notebook(cells=list(map(notebooks.new_code_cell, CELLS.values())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_COLOR", "1")
        patch.setenv("IPYTHONDIR", str(folder))
        patch.setenv("JUPYTER_DATA_DIR", str(folder))
        client = nbclient.NotebookClient(notebook, allow_errors=True, config=config)
        client.execute(cwd=str(folder))
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_a_cell_shows_its_report_inline_with_the_names_and_source_of_cells(outputs, folder):
    report, value = outputs["cell"]
    assert value.data["text/plain"] == "'RESULT'"
    own_lines = report.data["text/plain"].partition("Your lines")[2]
    assert "In[2]:5" in own_lines and "ipykernel" not in own_lines
    page = html.unescape(report.data["text/html"])
    assert "for marked_line in range" in page and "kept = slow(0.3)" in page
    assert outputs["inspect"][0].text == "result ('In[3]', 3) __main__.slow\n"
    assert "In[3];__main__.slow" in (folder / "my cell.folded").read_text()


def test_a_statement_sees_local_names_and_gives_its_value(outputs):
    assert [it.data["text/plain"] for it in outputs["line"]] == ["'result'"]


def test_an_error_comes_after_the_report_and_a_mistake_runs_nothing(outputs):
    report, error = outputs["error"]
    assert "__main__.slow" in report.data["text/plain"] and error.ename == "TypeError"
    [mistake] = outputs["mistake"]
    assert "--hz must be" in str(mistake)


def test_the_kernels_waiting_threads_stay_out_of_a_wall_report(outputs):
    report = outputs["wall"][0].data["text/plain"]
    assert "In[8]" in report and "Heartbeat.run" not in report and "selectors" not in report


def test_a_terminal_gets_text(tmp_path):
    package("IPython")
    command = [sys.executable, "-m", "IPython", "--ext", "selfprof", "-c"]
    result = run(*command, "%selfprof sum(range(10**7))", env={"IPYTHONDIR": str(tmp_path)})
    assert "Call tree" in result.stdout and "49999995000000" in result.stdout
