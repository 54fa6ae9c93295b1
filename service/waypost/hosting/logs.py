"""Sends structured logs to standard error, one line an event."""

import logging
import sys

import structlog
from structlog.typing import Processor

from waypost.settings import Settings


def configure_logs(settings: Settings) -> None:
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # The standard traceback, which shows no local variables: they hold keys, tokens and answers.
        structlog.processors.format_exc_info,
    ]
    render: Processor = (
        structlog.processors.JSONRenderer()
        if settings.log_format == "json"
        else structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
        )
    )
    structlog.configure(
        processors=[*common, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=common))
    libraries.addFilter(_is_news)
    # Below a warning, libraries log the contents of requests.
    logging.basicConfig(handlers=[libraries], level=max(level, logging.WARNING))


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs an error if a caller leaves just as its reply goes out. So does asyncio if asyncpg has dropped a future
    of its own on a connection that is then lost. Waypost reports each outage itself."""
    text = str(record.msg)
    is_dropped = text.startswith("Future exception was never retrieved") and "=ConnectionDoesNotExistError(" in text
    return not (is_dropped or text.startswith("ExecuteBatchError raised in core"))
