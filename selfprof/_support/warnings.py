"""How selfprof speaks when it must not raise."""

_MAX_TOPICS = 256
_topics_said: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    """Log `message` on the `selfprof` logger, unless `topic` came up before. Never raises."""
    if topic in _topics_said or len(_topics_said) >= _MAX_TOPICS:
        return
    _topics_said.add(topic)
    try:
        import logging  # slow to import, and most processes never warn

        logging.getLogger("selfprof").warning("selfprof: %s", message)
    except Exception:  # a broken log handler is not ours to raise into the host
        return
