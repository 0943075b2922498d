"""The routes of OpenAI's API: models, completions, chat and embeddings."""

import base64
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, ClassVar

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from plait.interfaces import Conversation, Task
from plait.serving.generation import Generation, Piece, search_for
from plait.serving.prediction import Embedded, Embedding
from plait.serving.responses import ApiError, Json, encode
from plait.serving.schemas import ChatBody, CompletionBody, EmbeddingBody, GenerationBody
from plait.serving.service import Service


def openai_routes(service: Service) -> APIRouter:
    router, run = APIRouter(prefix="/v1", tags=["OpenAI"]), service.run
    card = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "plait"}

    @router.get("/models")
    async def models() -> Json:
        """List the one model that is served."""
        return Json({"object": "list", "data": [card]})

    @router.get("/models/{name:path}")
    async def model(name: str) -> Json:
        """Describe the model."""
        if name != service.name:
            raise ApiError(404, "model_not_found", f"the only model here is {service.name!r}.")
        return Json(card)

    @router.post("/completions")
    async def completions(body: CompletionBody, request: Request) -> Response:
        """Continue prompts with a language model."""
        _require_language_model(service)
        prompts = _as_list(body.prompt, "prompt")
        service.check_texts(prompts, "prompt")
        job = _generation(service, body, prompts, body.max_tokens)
        service.submit(job, request)
        return await CompletionReply(service.name, job).response(body)

    @router.post("/chat/completions")
    async def chat(body: ChatBody, request: Request) -> Response:
        """Answer a conversation with a language model that can chat."""
        _require_language_model(service)
        conversation = Conversation.of([each.for_template() for each in body.messages])
        service.check_texts([conversation.text], "messages")
        max_tokens = body.max_completion_tokens or body.max_tokens
        job = _generation(service, body, [conversation], max_tokens)
        service.submit(job, request)
        return await ChatReply(service.name, job).response(body)

    @router.post("/embeddings")
    async def embeddings(body: EmbeddingBody, request: Request) -> Json:
        """Embed texts with a model that gives one vector for each."""
        if not run.task.embeds:
            raise _unsupported(
                f"this model's task, {run.task.name}, does not give one embedding for each text. "
                "Use /predict, or serve the model with `--set task=embed`."
            )
        texts = _as_list(body.input, "input")
        service.check_texts(texts, "input")
        if "" in texts:
            place = f"input[{texts.index('')}]"
            raise ApiError(400, "invalid_input", "it is empty. Take it out.", param=place)
        service.submit(job := Embedding(texts, "input"), request)
        return Json({"object": "list", "model": service.name} | _vectors(await job.receive(), body))

    return router


def _unsupported(message: str) -> ApiError:
    return ApiError(400, "unsupported_route", message)


def _require_language_model(service: Service) -> None:
    if type(task := service.run.task).prompt is Task.prompt or service.run.search is None:
        raise _unsupported(
            f"this model's task, {task.name}, does not continue prompts. Use /predict."
        )


def _as_list(given: str | list[str], param: str) -> list[str]:
    if given == []:
        raise ApiError(400, "invalid_input", "the list is empty. Give a text.", param=param)
    return [given] if isinstance(given, str) else given


def _vectors(results: list[Embedded], body: EmbeddingBody) -> dict[str, Any]:
    if body.dimensions not in (None, width := len(results[0].vector)):
        message = f"this model's vectors have {width} dimensions. Remove it."
        raise ApiError(400, "unsupported_parameter", message, param="dimensions")
    vectors: list[Any] = [each.vector for each in results]
    if body.encoding_format == "base64":
        vectors = [base64.b64encode(np.array(each, "<f4").tobytes()).decode() for each in vectors]
    data = [{"object": "embedding", "index": n, "embedding": x} for n, x in enumerate(vectors)]
    tokens = sum(each.tokens for each in results)
    return {"data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def _generation(
    service: Service,
    body: GenerationBody,
    prompts: Sequence[str | Conversation],
    max_tokens: int | None,
) -> Generation:
    service.check_count(len(prompts) * body.n, "n")
    if (max_tokens or 0) > (limit := service.limits.max_tokens):
        message = f"it is over the limit of {limit:,}. Lower it, or raise `--max-tokens`."
        raise ApiError(400, "invalid_value", message, param="max_tokens")
    assert service.run.search is not None
    return Generation(
        prompts,
        search_for(service.run.search, body.temperature, body.top_p),
        n=body.n,
        seed=body.seed,
        stops=[body.stop] if isinstance(body.stop, str) else body.stop,
        max_tokens=max_tokens,
        token_limit=limit,
        stream=body.stream,
    )


class CompletionReply:
    """Writes a generation as one JSON object, or as server-sent events."""

    id_prefix: ClassVar[str] = "cmpl"
    whole_object: ClassVar[str] = "text_completion"
    chunk_object: ClassVar[str] = "text_completion"

    def __init__(self, model: str, job: Generation) -> None:
        self.job = job
        name = f"{self.id_prefix}-{secrets.token_hex(12)}"
        self.header = {"id": name, "created": int(time.time()), "model": model}

    def whole(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def delta(self, text: str, *, first: bool) -> dict[str, Any]:
        return {"text": text}

    async def response(self, body: GenerationBody) -> Response:
        pieces = self.job.pieces()
        if body.stream:
            # Until the first piece, an error can still be given its HTTP status.
            events = self._events(await anext(pieces), pieces, body.stream_options.include_usage)
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        async for _ in pieces:
            pass
        choices = [
            _choice(index, self.whole(each.text), each.finish_reason)
            for index, each in enumerate(self.job.choices)
        ]
        content = {"object": self.whole_object, "choices": choices, "usage": self.job.usage()}
        return Json(self.header | content)

    async def _events(
        self, first: Piece, rest: AsyncIterator[Piece], include_usage: bool
    ) -> AsyncIterator[bytes]:
        header, begun = self.header | {"object": self.chunk_object}, set()
        piece: Piece | None = first
        try:
            while piece is not None:
                delta = self.delta(piece.text, first=piece.choice not in begun)
                begun.add(piece.choice)
                yield _event(
                    header | {"choices": [_choice(piece.choice, delta, piece.finish_reason)]}
                )
                piece = await anext(rest, None)
            if include_usage:
                yield _event(header | {"choices": [], "usage": self.job.usage()})
        except ApiError as error:
            yield _event(error.body())
        yield b"data: [DONE]\n\n"


class ChatReply(CompletionReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def whole(self, text: str) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text}}

    def delta(self, text: str, *, first: bool) -> dict[str, Any]:
        return {"delta": {"role": "assistant", "content": text} if first else {"content": text}}


def _choice(index: int, content: dict[str, Any], finish_reason: str | None) -> dict[str, Any]:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _event(content: object) -> bytes:
    return b"data: %s\n\n" % encode(content)
