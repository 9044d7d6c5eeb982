"""What can be configured: for a whole process, for one answer, and for a compile."""

import secrets
from pathlib import Path
from typing import Annotated, Literal, Self

from platformdirs import user_cache_path, user_data_path
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

Backend = Literal["auto", "openvino", "torch", "neuron", "plain", "remote", "zerogpu"]
Quantize = Literal["auto", "none", "int8", "int4"]
Detail = Literal["fast", "balanced", "exact"]
VideoReader = Literal["pyav", "decord"]
Target = Literal["inf2", "cpu"]
Precision = Literal["bfloat16", "float32"]

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
DEFAULT_FPS = 1.0
MAX_FPS = 1000
MAX_TEXT_CHARACTERS = 200_000


class Settings(BaseSettings):
    """A field that is not given comes from the environment variable FRAMETALK_<FIELD>."""

    model_config = SettingsConfigDict(env_prefix="FRAMETALK_", env_ignore_empty=True, frozen=True)

    model: str = Field(default=DEFAULT_MODEL, min_length=1, description="A hub id, or a checkpoint's folder.")
    adapter: str | None = Field(default=None, min_length=1, description="A PEFT LoRA to apply to the model.")
    delta: str | None = Field(default=None, min_length=1, description="Delta weights to add to the model.")
    chat_template: str | None = Field(
        default=None, min_length=1, description="A Jinja file, or a preset such as vicuna, mistral or gemma."
    )
    backend: Backend = Field(default="auto", description="What runs the model.")
    device: str = Field(default="auto", description="cuda, cuda:1, mps, cpu, or one of OpenVINO's.")
    quantize: Quantize = Field(
        default="auto",
        description="The weights' precision; auto is int8 on OpenVINO, else the best that fits.",
    )
    base_url: str | None = Field(default=None, description="The remote back end's server, up to its /v1.")
    remote_key: SecretStr | None = Field(default=None, description="That server's API key.")
    remote_timeout: float = Field(default=300, gt=0, le=86_400, description="Seconds that it may be silent.")
    trust_remote_code: bool = Field(default=False, description="Run Python that comes with the checkpoint.")
    frames: int | None = Field(
        default=None,
        ge=1,
        description="At most this many frames of a video. By default 8 a core, from 16 to 64.",
    )
    detail: Detail = Field(default="balanced", description="How finely photos and frames are looked at.")
    fps: float = Field(
        default=DEFAULT_FPS, gt=0, le=MAX_FPS, description="Frames a second, for a folder of frames."
    )
    video_reader: VideoReader = Field(
        default="pyav", description="decord samples by frame index, as research code does."
    )
    no_speech: bool = Field(default=False, description="Skip the sound track and any subtitles in the video.")
    speech_model: str = Field(
        default="openai/whisper-base", min_length=1, description="A Whisper checkpoint."
    )
    index_model: str = Field(
        default="google/siglip-base-patch16-224", min_length=1, description="A SigLIP checkpoint, for search."
    )
    index_seconds: float = Field(
        default=120, ge=0, description="Time spent on a long video's index; 0 makes none."
    )
    context: int | None = Field(
        default=None, ge=512, description="Tokens that the model sees at once, if fewer than its own limit."
    )
    kv_cache_mb: int = Field(
        default=512, ge=1, description="Memory for cached prompts, except on CUDA; at least one context."
    )
    gpu_share: float = Field(default=0.9, gt=0, le=1, description="The share of a GPU's free memory to use.")
    media_cache_mb: int = Field(default=2_000, ge=0, description="Disk for what is computed from uploads.")
    weights_cache_mb: int = Field(default=20_000, ge=0, description="Disk for converted models.")
    home: Path = Field(
        default_factory=lambda: user_data_path("frametalk", appauthor=False),
        description="The folder for chats and uploads.",
    )
    cache: Path = Field(
        default_factory=lambda: user_cache_path("frametalk", appauthor=False),
        description="The folder for caches.",
    )

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()


class AnswerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    system: str = Field(default="", max_length=MAX_TEXT_CHARACTERS, description="A system prompt.")
    max_tokens: int = Field(default=512, ge=1, description="The longest answer, in tokens.")
    temperature: float = Field(default=0.0, ge=0, description="0 always takes the likeliest token.")
    top_p: float = Field(default=1.0, gt=0, le=1, description="Sample from this share of the probability.")
    top_k: int = Field(default=0, ge=0, description="Sample from this many tokens; 0 is all of them.")
    repetition_penalty: float = Field(
        default=1.0, gt=0, description="Above 1, the answer repeats itself less."
    )
    presence_penalty: float = Field(
        default=0, ge=-2, le=2, description="Off a logit, once the answer has it."
    )
    frequency_penalty: float = Field(default=0, ge=-2, le=2, description="The same, for each time it does.")
    seed: int | None = Field(default=None, ge=0, description="Makes sampling repeatable.")
    stop: tuple[Annotated[str, Field(min_length=1, max_length=200)], ...] = Field(
        default=(), max_length=16, description="End the answer before this text."
    )

    def with_seed(self) -> Self:
        """One is drawn where sampling needs it, so that a saved answer can be repeated."""
        is_random = self.temperature > 0 and self.seed is None
        return self.model_copy(update={"seed": secrets.randbits(32)}) if is_random else self


class CompileSettings(BaseModel):
    target: Target = Field(default="inf2", description="cpu is a rehearsal, which needs no Neuron SDK.")
    precision: Precision = Field(default="bfloat16", description="What the graphs compute in.")
    buckets: int = Field(
        default=3, ge=1, le=6, description="How many context lengths; each is a quarter of the next."
    )
    frame_batch: int = Field(default=2, ge=1, le=64, description="Frames in one call of the vision graph.")


def describe_setting_error(error: ValidationError) -> str:
    """The first rejected setting, as one sentence."""
    problem = error.errors()[0]
    name = str(problem["loc"][0]).replace("_", "-")
    return f"The setting {name} cannot be {problem['input']!r:.60}: {problem['msg'].lower()}."
