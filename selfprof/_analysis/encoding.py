"""Finds the encoder of a format. Each format is optional, and is imported when it is asked for."""

from collections.abc import Callable

from selfprof._formats.suffixes import FINISHED
from selfprof._model.profile import ProfileData
from selfprof._support.errors import OptionError
from selfprof._support.imports import standard_library

Encoder = Callable[[ProfileData], bytes]


def encoder_for(suffix: str) -> Encoder:
    with standard_library():
        return _import_encoder(suffix)


def _import_encoder(suffix: str) -> Encoder:
    match suffix:
        case ".pb.gz" | ".pprof":
            from selfprof._formats.pprof import writer

            return writer.encode
        case ".folded":
            from selfprof._formats import folded

            return folded.encode
        case ".speedscope.json":
            from selfprof._formats import speedscope

            return speedscope.encode
        case ".firefox.json":
            from selfprof._formats import firefox

            return firefox.encode
        case ".html":
            from selfprof._reports import html

            return html.encode
        case ".svg":
            from selfprof._reports import svg

            return svg.encode
        case ".txt":
            from selfprof._reports import text

            return text.encode
    raise OptionError(
        "a .spool is written while sampling, as the output of start() or profile(); "
        f"a finished profile can be written as {', '.join(FINISHED)}"
    )
