"""The magics `%selfprof` and `%%selfprof`, which `%load_ext selfprof` adds."""

import argparse
import ast
import linecache
import os
import re
import shlex
import sys
from collections.abc import Callable
from functools import cached_property
from tempfile import TemporaryDirectory
from types import CodeType, FrameType
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand
from IPython.display import display

from selfprof._analysis.encoding import encoder_for
from selfprof._analysis.profile import Profile
from selfprof._cli.flags import add_option_flags, given_options
from selfprof._formats.suffixes import suffix_of
from selfprof._launch.orders import with_defaults
from selfprof._model import label_keys, operations
from selfprof._model.profile import CPU, Frame, IndexedSample, ProfileData
from selfprof._profiler.api import profile
from selfprof._record.support import require_extension
from selfprof._reports.view import origin_of
from selfprof._reports.words import amount
from selfprof._support.errors import Error
from selfprof._support.text import label_pairs

__all__: list[str] = []

_OPTIONS = ("hz", "mode", "clock", "native", "hide", "labels", "interpreter_frames", "dwarf")
_RESULT = "_selfprof"  # the variable that gets the last Profile
_KERNELS_PACKAGES = ("IPython.", "ipykernel.")
_NOTED_CHILDREN_NS = 100_000_000
_WORD = re.compile(r"""\s*((?:"[^"]*"|'[^']*'|\S)+)""")


def install(shell: Any) -> None:
    shell.register_magic_function(_Magic(shell).function(), "line_cell", "selfprof")


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(prog="%selfprof", add_help=False, allow_abbrev=False)
        self.add_argument("-o", "--output", metavar="FILE", help="also write the profile")
        self.add_argument("-q", "--quiet", action="store_true", help="show no report")
        add_option_flags(self, _OPTIONS)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def split(self, line: str) -> tuple[argparse.Namespace, str]:
        """The flags, and the statement after them, which is no text for a shell to split."""
        words: list[str] = []
        position, wants_value = 0, False
        while (match := _WORD.match(line, position)) and (wants_value or match[1][0] == "-"):
            position = match.end()
            if match[1] == "--":
                break
            action = self._option_string_actions.get(match[1])
            wants_value = not wants_value and action is not None and action.nargs is None
            try:
                words += shlex.split(match[1])
            except ValueError as error:
                self.error(f"{match[1]}: {error}")
        return self.parse_args(words), line[position:].strip()


class _Report:
    """A notebook shows the page, and a terminal the text."""

    def __init__(self, result: Profile) -> None:
        self._result = result

    def __repr__(self) -> str:
        return str(self._result)

    def _repr_html_(self) -> str:
        return self._result._repr_html_()


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell, self._parser = shell, _Parser()

    def function(self) -> Callable[..., object]:
        def selfprof(line: str, cell: str | None = None, local_ns: Any = None) -> object:
            return self._profile(line, cell, local_ns)

        selfprof.__doc__ = (
            "Profile a statement (%selfprof) or a cell (%%selfprof), and show the report.\n\n"
            f"The Profile is left in the variable {_RESULT}.\n\n{self._parser.format_help()}"
        )
        return no_var_expand(needs_local_scope(selfprof))  # type: ignore[no-any-return]

    def _profile(self, line: str, cell: str | None, names: Any) -> object:
        """Returns the value of the last expression, as a cell does."""
        arguments, statement = self._parser.split(line)
        if cell is not None and statement:
            raise UsageError(f"%%selfprof takes only flags on its line, not {statement!r:.80}")
        if not (cell or statement).strip():
            raise UsageError("nothing to profile: give a statement, or use %%selfprof above a cell")
        steps = self._compile(statement if cell is None else cell, is_cell=cell is not None)
        try:
            require_extension()
            from selfprof._launch.processes import descendants_cpu_ns
            from selfprof._outputs.paths import anchored, check_writable

            if output := arguments.output and anchored(arguments.output):
                encoder_for(suffix_of(output))
                check_writable(output)
            block = profile(**with_defaults(given_options(arguments), pools=True))
            block._options = block._options._replace(output=None)
            children_ns = descendants_cpu_ns()
            block.__enter__()
        except Error as error:
            raise UsageError(str(error)) from None
        try:
            return _run(steps, self._shell.user_global_ns, names)
        finally:  # an interrupted cell is often the one of interest
            block.__exit__()
            data = _noting_children(block.profile._data, descendants_cpu_ns() - children_ns)
            self._shell.user_ns[_RESULT] = result = Profile(self._as_notebook_sees_it(data))
            if not arguments.quiet:
                display(_Report(result))
            if output:
                result.write(output)

    def _compile(self, text: str, *, is_cell: bool) -> list[CodeType]:
        """The statements, and then the last expression if there is one."""
        compiler = self._shell.compile
        source = "# %%selfprof\n" * is_cell + self._shell.transform_cell(text)
        leading_blanks = len(text) - len(text.lstrip("\n"))  # which the transformation drops
        source = source.replace("\n", "\n" * (1 + leading_blanks), 1) if is_cell else source
        filename = compiler.cache(source, self._current_number(), raw_code=source)
        tree = self._shell.transform_ast(compiler.ast_parse(source, filename))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        steps = [compiler(tree, filename, "exec")]
        return [*steps, compiler(ast.Expression(last.value), filename, "eval")] if last else steps

    def _current_number(self) -> int:
        """Versions of IPython differ on when they count a cell."""
        frame: FrameType | None = sys._getframe()
        while frame:
            if match := re.search(r"\d+", self._name_of_cell(frame.f_code.co_filename)):
                return int(match[0])
            frame = frame.f_back
        return int(self._shell.execution_count)

    def _name_of_cell(self, filename: str) -> str:
        """As in `In[3]`. Empty for any other file."""
        return str((self._shell.compile.format_code_name(filename) or ("", ""))[1])

    def _as_notebook_sees_it(self, data: ProfileData) -> ProfileData:
        files: dict[str, str] = {}

        def renamed(frame: Frame) -> Frame:
            if not (frame.kind == "python" and (cell := self._name_of_cell(frame.filename))):
                return frame
            if frame.filename not in files:
                files[frame.filename] = self._save_source(frame.filename, cell)
            name = cell if frame.name.endswith("<module>") else frame.name
            return frame._replace(name=name, filename=files[frame.filename])

        data = data._replace(samples=_without_kernel(data), command=f"In[{self._current_number()}]")
        return operations.rewrite(data, renamed)

    @cached_property
    def _sources(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="selfprof-cells-")

    def _save_source(self, filename: str, cell: str) -> str:
        """Reports read source from files. A cell with magics has several texts under its name."""
        try:
            folder = os.path.join(self._sources.name, re.sub(r"\W", "", os.path.basename(filename)))
            os.makedirs(folder, exist_ok=True)
            with open(path := os.path.join(folder, f"{cell}.py"), "w", encoding="utf-8") as file:
                file.writelines(linecache.getlines(filename))
            os.utime(path, (0, 0))  # or it would count as changed since the profile began
        except (OSError, UnicodeError):
            return cell
        return path


def _run(steps: list[CodeType], global_names: dict[str, Any], local_names: Any) -> object:
    value = None
    for step in steps:
        value = eval(step, global_names, local_names)
    return value


def _without_kernel(data: ProfileData) -> list[IndexedSample]:
    """Stacks begin at the cell, and the waits of the kernel's own threads count as parked."""
    runner = f"{__name__}.{_run.__name__}"
    cuts = {n for n, it in enumerate(data.locations) if it.frames[-1].name == runner}
    kernels = {n for n, it in enumerate(data.locations) if _is_the_kernels(it.frames[-1])}
    users = {n for n, it in enumerate(data.locations) if origin_of(it.frames[-1]) == "user"}
    samples = []
    for sample in data.samples:
        labels = dict(sample.labels)
        if not cuts.isdisjoint(sample.stack):
            depth = next(n for n, it in enumerate(sample.stack) if it in cuts)
            while depth > 1 and data.locations[sample.stack[depth - 1]].frames[-1].kind != "python":
                depth -= 1  # the C frames of eval()
            sample = sample._replace(stack=sample.stack[: depth or 1])
        elif (
            labels.get(label_keys.STATE) == "blocked"
            and not kernels.isdisjoint(sample.stack)
            and users.isdisjoint(sample.stack)
        ):
            sample = sample._replace(labels=label_pairs({**labels, label_keys.PARKED: "yes"}))
        samples.append(sample)
    return samples


def _is_the_kernels(frame: Frame) -> bool:
    return frame.name.startswith(_KERNELS_PACKAGES) or "/libzmq" in frame.library


def _noting_children(data: ProfileData, cpu_ns: int) -> ProfileData:
    if cpu_ns < _NOTED_CHILDREN_NS:
        return data
    notice = (
        f"this leaves out {amount(cpu_ns, CPU.unit)} of CPU time in child processes. "
        "`selfprof record` covers them, for a script or a whole notebook"
    )
    return data._replace(notices=(*data.notices, notice))
