"""JSON responses, and errors in the shape that OpenAI's clients read."""

from collections.abc import Mapping
from typing import Any

from fastapi.responses import JSONResponse
from pydantic_core import to_json


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


def encode(content: object) -> bytes:
    """Return JSON on one line, with null in place of NaN and infinity, as `predict --json` does."""
    encoded = to_json(content, inf_nan_mode="null")
    for character in "\x85\u2028\u2029":  # these end a line for some readers of event streams
        encoded = encoded.replace(character.encode(), b"\\u%04x" % ord(character))
    return encoded


class ApiError(Exception):
    """Ends a request with this HTTP status. `param` is the field of the request that is wrong."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(f"{param}: {message}" if param else message)
        self.status, self.code, self.param, self.headers = status, code, param, headers

    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
        kind = kinds.get(self.status, "invalid_request_error")
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> Json:
        return Json(self.body(), self.status, self.headers)
