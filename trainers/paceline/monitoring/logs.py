"""Log lines on standard output, in the form that users' scripts match."""

import errno
import logging
import os
import sys
from contextlib import suppress

LOGGERS = ("paceline", "paceline_envs")


class ConsoleHandler(logging.Handler):
    """Never raises, so that a run still saves after its terminal or pipe has gone."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stdout  # looked up each time: the live view replaces it to keep lines above itself
        if stream is None:
            return
        try:
            encoding = getattr(stream, "encoding", None) or getattr(sys.__stdout__, "encoding", None) or "utf-8"
            stream.write(self.format(record).encode(encoding, "backslashreplace").decode(encoding) + "\n")
            stream.flush()
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EIO, errno.EINVAL):  # Windows reports a closed pipe as EINVAL
                # Otherwise Python's last flush fails too, and turns a clean exit into status 120.
                with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), stream.fileno())
        except Exception:
            self.handleError(record)


def configure_logging(debug: bool = False) -> None:
    """Safe to call again. The root logger is left alone."""
    handler = ConsoleHandler()
    form = "%(asctime)s %(levelname)s [%(name)s:%(lineno)d] %(message)s" if debug else "[%(levelname)s] %(message)s"
    handler.setFormatter(logging.Formatter(form))
    for name in LOGGERS:
        logger = logging.getLogger(name)
        logger.handlers = [handler, *(other for other in logger.handlers if not isinstance(other, ConsoleHandler))]
        logger.setLevel(logging.DEBUG if debug else logging.INFO)
