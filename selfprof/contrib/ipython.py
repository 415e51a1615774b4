"""The magics `%selfprof` and `%%selfprof`, which `%load_ext selfprof` adds."""

import argparse
import ast
import linecache
import os
import re
import shlex
import sys
from collections.abc import Callable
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
from selfprof._model import label_keys, markers, operations
from selfprof._model.profile import CPU, Frame, Location, ProfileData
from selfprof._profiler.api import profile
from selfprof._record.support import require_extension
from selfprof._reports.origins import is_installed
from selfprof._reports.words import amount
from selfprof._support.errors import Error
from selfprof._support.text import label_pairs

__all__: list[str] = []

_OPTIONS = (
    *("hz", "mode", "clock", "memory", "pools", "labels"),
    *("native", "hide", "interpreter_frames", "dwarf"),
)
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
        self._statements: set[str] = set()  # their file names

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
        filename = compiler.cache(source, self._current_number(), raw_code=f"%selfprof {source}")
        if not is_cell:
            self._statements.add(filename)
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
        def renamed(frame: Frame) -> Frame:
            if not (frame.kind == "python" and (cell := self._name_of_cell(frame.filename))):
                return frame
            # A statement is not its cell's text, and has line numbers of its own.
            place = f"{cell} %selfprof" if frame.filename in self._statements else cell
            if entry := linecache.cache.get(frame.filename):
                linecache.cache[place] = entry  # where reports look for source that has no file
            # Functions of one name are told apart by their files' names.
            name = frame.name.replace(os.path.basename(frame.filename), cell)
            name = cell if "<module>" in name else name
            return frame._replace(name=name, filename=place)

        data = _without_kernel(data)._replace(command=f"In[{self._current_number()}]")
        return operations.rewrite(data, renamed)


def _run(steps: list[CodeType], global_names: dict[str, Any], local_names: Any) -> object:
    value = None
    for step in steps:
        value = eval(step, global_names, local_names)
    return value


def _without_kernel(data: ProfileData) -> ProfileData:
    """Stacks begin at the cell, and the waits of the kernel's own threads count as parked."""
    locations = [*data.locations, Location((Frame(markers.SELFPROF, "marker"),))]

    def indexes(test: Callable[[Frame], bool]) -> set[int]:
        return {n for n, it in enumerate(locations) if test(it.frames[-1])}

    cuts = indexes(lambda it: it.name == f"{__name__}.{_run.__name__}")
    ours = indexes(lambda it: it.name.startswith(f"{__name__}."))
    pythons = indexes(lambda it: it.kind == "python")
    kernels, users = indexes(_is_the_kernels), indexes(_is_the_users)
    samples = []
    for sample in data.samples:
        stack, labels = sample.stack, dict(sample.labels)
        depth = next((n for n, it in enumerate(stack) if it in cuts), 0)
        while depth and stack[depth - 1] not in pythons:  # the frames of eval()
            depth -= 1
        if depth:
            sample = sample._replace(stack=stack[:depth])
        elif not ours.isdisjoint(stack):
            sample = sample._replace(stack=(len(data.locations),))
        elif (
            labels.get(label_keys.STATE, "running") != "running"
            and not kernels.isdisjoint(stack)
            and users.isdisjoint(stack)
        ):
            sample = sample._replace(labels=label_pairs({**labels, label_keys.PARKED: "yes"}))
        samples.append(sample)
    return data._replace(locations=locations, samples=samples)


def _is_the_users(frame: Frame) -> bool:
    return frame.kind == "python" and not is_installed(frame.filename)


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
