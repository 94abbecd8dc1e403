"""Errors as HTTP responses, in the shape that each route's clients read."""

import json
import logging
import traceback
from collections.abc import Callable, Mapping

from starlette.responses import Response

from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.core.validation import FieldError, InvalidInputError

log = logging.getLogger(__name__)

_MAX_FAULTS = 20


class HttpError(Exception):
    def __init__(
        self, status: int, error_type: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.error_type, self.headers = status, error_type, headers


def json_response(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # Escaped to ASCII, since a problem's location may be a question id that is not valid Unicode.
    text = json.dumps(body, allow_nan=False, separators=(",", ":"))
    return Response(text, status, headers, "application/json")


ErrorWriter = Callable[[Exception], Response]


def error_response(error: Exception) -> Response:
    """Return an error in one of the two shapes that System One clients read."""
    if isinstance(error, InvalidInputError):
        return _unprocessable("value_error", *error.errors[:_MAX_FAULTS])
    if isinstance(error, RequestRefusedError):
        return _unprocessable("request_refused", FieldError((), str(error)))
    failed = _as_http_error(error)
    detail = {"error_type": failed.error_type, "message": str(failed)}
    return json_response({"detail": detail}, failed.status, failed.headers)


def openai_error_response(error: Exception) -> Response:
    location = error.errors[0].location if isinstance(error, InvalidInputError) else ()
    if isinstance(error, InvalidInputError | RequestRefusedError):
        error = HttpError(400, "invalid_request_error", str(error))
    failed = _as_http_error(error)
    param = ".".join(map(str, location)) or None
    body = {"message": str(failed), "type": failed.error_type, "param": param, "code": None}
    return json_response({"error": body}, failed.status, failed.headers)


def _as_http_error(error: Exception) -> HttpError:
    """Choose an error's status and message, and log it if the server is at fault."""
    match error:
        case HttpError():
            return error
        case CaseError():
            log.error("A request failed: %s", error)
            return HttpError(500, "backend_error", str(error))
        case BenchError():
            log.error("The backend failed: %s", error)
        case _:
            # The message is left out, because it may quote a state.
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            log.error("A request failed with %s:\n%s", type(error).__name__, frames)
    return HttpError(500, "internal_error", "The request failed. The server's log has the cause.")


def _unprocessable(kind: str, *errors: FieldError) -> Response:
    detail = [{"loc": ["body", *one.location], "msg": one.message, "type": kind} for one in errors]
    return json_response({"detail": detail}, 422)
