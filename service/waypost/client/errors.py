"""What a call raises. The class says what kind of thing went wrong, and `reason` says exactly what."""

from grpc import StatusCode
from grpc.aio import AioRpcError

from waypost.client.models import Execution, Violation


class WaypostError(Exception):
    """`reason` is stable, such as `STEP_NOT_OPEN`. It is the gRPC code's name if the server gave none.

    `next_action` is the stable name of what to do next, such as `READ_CURRENT_STEP`, or empty. If there is one,
    `advice` says it in terms of gRPC calls, and `message` ends with "; " and that text.
    """

    def __init__(self, reason: str, message: str, next_action: str = "", advice: str = "") -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.next_action = next_action
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class InvalidRequest(WaypostError):
    """The request is malformed, or passes a limit."""


class NotAllowed(WaypostError):
    """The key is missing, expired or revoked, or its role forbids the call."""


class NotFound(WaypostError):
    """There is no such thing, or it is another user's."""


class Conflict(WaypostError):
    """The object is not in the state that the call needs."""


class Unavailable(WaypostError):
    """No answer came within the deadline. The call may have committed, and is safe to repeat with the same ids."""


class FetchError(WaypostError):
    """A step's files could not be downloaded or unpacked."""


class AnswerRejected(WaypostError):
    """The answer breaks the step's schema. Nothing changed, and the step is still open."""

    def __init__(self, violations: list[Violation], execution: Execution) -> None:
        super().__init__("ANSWER_REJECTED", "; ".join(f"{each.path}: {each.message}" for each in violations))
        self.args = (violations, execution)
        self.violations = violations
        self.execution = execution


_KINDS: dict[StatusCode, type[WaypostError]] = {
    StatusCode.INVALID_ARGUMENT: InvalidRequest,
    StatusCode.RESOURCE_EXHAUSTED: InvalidRequest,
    StatusCode.UNAUTHENTICATED: NotAllowed,
    StatusCode.PERMISSION_DENIED: NotAllowed,
    StatusCode.NOT_FOUND: NotFound,
    StatusCode.FAILED_PRECONDITION: Conflict,
    StatusCode.ALREADY_EXISTS: Conflict,
    StatusCode.ABORTED: Conflict,
    StatusCode.UNAVAILABLE: Unavailable,
    StatusCode.DEADLINE_EXCEEDED: Unavailable,
    # A server that stops cancels the calls that it holds.
    StatusCode.CANCELLED: Unavailable,
}


LOST_STATUS = "Internal error from Core"
"""What gRPC reports in place of a call's status, if a write fails just as that arrives. It may hide a refusal."""
_CUT_WORDS = ("Stream removed", "RST_STREAM", LOST_STATUS)


def translate(error: AioRpcError, address: str) -> WaypostError:
    (reason, metadata), details = _error_info(error), error.details() or ""
    code = StatusCode.UNAVAILABLE if _is_cut(error) else error.code()
    # An overload has the same code as a spent quota, but it is temporary, so the call can be repeated.
    kind = Unavailable if reason == "OVERLOADED" else _KINDS.get(code, WaypostError)
    if reason:
        return kind(reason, details, metadata.get("next_action", ""), metadata.get("advice", ""))
    return kind(code.name, f"no answer from {address}: {details}" if kind is Unavailable else details)


def _is_cut(error: AioRpcError) -> bool:
    """A proxy that loses its replica in mid-reply resets the stream, and gRPC reports that as a fault of the server.

    Only gRPC's own words tell the two apart. A fault that Waypost reports has a fixed text without them.
    """
    is_fault = error.code() in (StatusCode.INTERNAL, StatusCode.UNKNOWN)
    return is_fault and any(words in (error.details() or "") for words in _CUT_WORDS)


def _error_info(error: AioRpcError) -> tuple[str, dict[str, str]]:
    from google.rpc import error_details_pb2, status_pb2  # Slow to import, and most runs meet no error.

    info = error_details_pb2.ErrorInfo()
    for key, value in error.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            for detail in status_pb2.Status.FromString(value).details:
                if detail.Unpack(info):
                    break
    return str(info.reason), dict(info.metadata)
