"""Defines the API's request and response bodies. An unknown field is rejected, and the error names it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipeline import AnswerSettings
from pipeline.evidence.source import SourceName

MAX_INPUTS = 256


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Drop null fields, even unknown ones, because clients send null for options that they do not set."""
        return {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given


class Url(Strict):
    url: str = Field(
        description="The file, as a data URL, plain base64, an http(s) or file URL, or the id of an "
        "uploaded file."
    )
    detail: Literal["auto", "high"] = Field(
        default="auto",
        description="This has no effect. The server's --detail option sets the level of detail.",
    )


class Data(Strict):
    data: str = Field(
        default="", description="The video, as plain base64 or in any other form that a url field accepts."
    )
    url: str = ""
    format: str = Field(
        default="", description="This is ignored. The format is detected from the file's content."
    )


class FileReference(Strict):
    file_id: str = ""
    file_data: str = ""
    filename: str = ""


class TextPart(Strict):
    type: Literal["text"]
    text: str


class ImagePart(Strict):
    type: Literal["image_url"]
    image_url: Url | str
    uuid: str = Field(default="", description="This is ignored. The caches are keyed by the file's content.")


class VideoPart(Strict):
    type: Literal["video_url"]
    video_url: Url | str
    uuid: str = ""


class InputVideoPart(Strict):
    type: Literal["input_video"]
    input_video: Data


class FilePart(Strict):
    type: Literal["file"]
    file: FileReference


Part = Annotated[TextPart | ImagePart | VideoPart | InputVideoPart | FilePart, Field(discriminator="type")]
EmptyList = Annotated[list[Any], Field(max_length=0)]
StopString = Annotated[str, Field(min_length=1, max_length=200)]


class ChatMessage(Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part] | str = ""
    tool_calls: EmptyList = []
    annotations: EmptyList = []


class StreamOptions(Strict):
    include_usage: bool = False
    include_obfuscation: bool = False


class TextFormat(Strict):
    type: Literal["text"]


class ChatRequest(Strict):
    messages: list[ChatMessage] = Field(min_length=1, max_length=1000)
    model: str = Field(
        default="", description="Any name is accepted. The response names the model that answered."
    )
    max_completion_tokens: int | None = Field(
        default=None,
        ge=1,
        description="The maximum number of tokens to generate. If it is not set, max_tokens applies.",
    )
    max_tokens: int = Field(default=AnswerSettings().max_tokens, ge=1)
    temperature: float = Field(default=0, ge=0, le=100)
    top_p: float = Field(default=1, ge=0, le=1)
    top_k: int = Field(default=0, ge=-1)
    repetition_penalty: float = Field(default=1, ge=0.01, le=100)
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    seed: int | None = None
    stop: Annotated[list[StopString], Field(max_length=16)] | StopString = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    retrieval: bool = Field(
        default=False,
        description="Also give the model the video frames at times that the question names, and frames that "
        "a search finds for it.",
    )
    speech: bool = Field(
        default=False,
        description="Also give the model the video's speech, transcribed from the audio or read from "
        "subtitles.",
    )
    # These features are not supported, so only values that leave them off are accepted.
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] = {}
    tools: EmptyList = []
    tool_choice: Literal["none", "auto"] = "none"
    response_format: TextFormat = TextFormat(type="text")
    modalities: list[Literal["text"]] = []
    # These fields are accepted and ignored.
    user: str = ""
    metadata: dict[str, Any] = {}
    store: bool = False
    service_tier: str = ""
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    parallel_tool_calls: bool = True

    def sources(self) -> list[SourceName]:
        opted_in = {SourceName.INDEX: self.retrieval, SourceName.SPEECH: self.speech}
        return [name for name, is_wanted in opted_in.items() if is_wanted]

    def settings(self) -> AnswerSettings:
        return AnswerSettings(
            **self.model_dump(
                include={"temperature", "repetition_penalty", "presence_penalty", "frequency_penalty"}
            ),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            top_p=self.top_p or 1,
            # A top_p of 0 keeps only the most likely token.
            top_k=max(self.top_k, 0) if self.top_p else 1,
            seed=None if self.seed is None else self.seed % 2**64,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop),
        )


class Input(Strict):
    text_prompt: str
    video_path: str | None = Field(
        default=None,
        description="The path of a file under the server's --media-root, either absolute or relative to "
        "that folder.",
    )


class PredictRequest(Strict):
    inputs: list[Input] = Field(max_length=MAX_INPUTS)
    temperature: float = Field(default=0.1, ge=0, le=100)
    max_new_tokens: int = Field(default=128, ge=1)


class Prediction(BaseModel):
    predicted_texts: list[str] = Field(description="The answers, in the same order as the inputs.")
    proctime: float = Field(description="The number of seconds that the whole batch took.")
    ntokens: int = Field(description="The total number of tokens that were generated for the batch.")


class ErrorDetails(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(BaseModel):
    error: ErrorDetails
