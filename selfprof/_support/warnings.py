"""How selfprof speaks when it must not raise."""

import sys
from contextlib import suppress

_MAX_TOPICS = 256
_topics_said: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    """Log `message` on the `selfprof` logger, unless `topic` came up before. Never raises."""
    if topic in _topics_said or len(_topics_said) >= _MAX_TOPICS:
        return
    _topics_said.add(topic)
    # Importing `logging` could happen on our thread. Without it, no handler can have been set.
    logging = sys.modules.get("logging")
    with suppress(Exception):  # a broken log handler is not ours to raise into the host
        if logging:
            logging.getLogger("selfprof").warning("selfprof: %s", message)
        elif sys.stderr:
            print(f"selfprof: {message}", file=sys.stderr, flush=True)
