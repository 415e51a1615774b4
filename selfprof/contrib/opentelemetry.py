"""Links OpenTelemetry's traces to their samples."""

from opentelemetry import context
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import format_span_id, format_trace_id, get_current_span

from selfprof._host.opentelemetry import watch_context
from selfprof._record import labels

__all__ = ["SpanProcessor"]

_PROFILE_ID = "pyroscope.profile.id"  # Grafana offers the profile of a span that has this
_IDS = "_selfprof_ids"  # an attribute of the span object, which no exporter sees


class SpanProcessor(sdk.SpanProcessor):
    """Label samples with the `trace_id` and `span_id` of the span that is current.

    With `roots_only`, the samples of a span's descendants in this process get its id too.
    It starts no sampling: that is for `start()` or a middleware.
    """

    def __init__(self, *, roots_only: bool = False) -> None:
        self._roots_only = roots_only
        if not labels.trace_finders:
            labels.trace_finders.append(_current_ids)
            watch_context(context._RUNTIME_CONTEXT, labels.follow_trace)

    def on_start(self, span: sdk.Span, parent_context: context.Context | None = None) -> None:
        """A span may start and end anywhere, so this only prepares for its becoming current."""
        ids = getattr(get_current_span(parent_context), _IDS, b"") if self._roots_only else b""
        if not ids:
            its = span.get_span_context()
            span_id = format_span_id(its.span_id)
            ids = labels.encode_trace(format_trace_id(its.trace_id), span_id)
            span.set_attribute(_PROFILE_ID, span_id)
        setattr(span, _IDS, ids)


def _current_ids() -> bytes:
    return getattr(get_current_span(), _IDS, b"")
