"""What a server's owner decides about its visitors."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, DirectoryPath, Field

Name = Annotated[str, Field(pattern=r"^([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?$")]


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True)

    auth: tuple[str, ...] = Field(default=(), description="NAME:PASSWORD for the page; repeat it for more.")
    api_key: tuple[str, ...] = Field(default=(), description="A key for programs; repeat it for more.")
    public_host: tuple[Name, ...] = Field(default=(), description="A name under which a proxy serves this.")
    fetch_host: tuple[Name, ...] = Field(default=(), description="A host that media may be fetched from.")
    media_root: DirectoryPath | None = Field(default=None, description="The folder that paths may lie under.")
    request_mb: int = Field(default=100, ge=1, description="The largest API request, or fetched file.")
    visitor_mb: int = Field(default=20_000, ge=1, description="Disk for one visitor's uploads.")
    queue: int = Field(default=64, ge=1, description="Requests under way at once; one visitor gets half.")
    embedded: bool = Field(default=False, description="Work in another site's frame; this needs HTTPS.")
    guests: bool = Field(default=False, description="Let anybody chat, but not review or use the API.")
    guest_mb: int = Field(default=300, ge=1, description="Disk for one guest's uploads.")
    guest_disk_mb: int = Field(default=20_000, ge=1, description="Disk for all guests' uploads.")
    guest_hours: float = Field(default=24, gt=0, le=10**5, description="How long a guest's chat is kept.")

    @property
    def needs_credentials(self) -> bool:
        return bool(self.auth or self.api_key)

    @property
    def admits_strangers(self) -> bool:
        return self.guests or not self.needs_credentials

    @property
    def visitor_queue(self) -> int:
        return max(self.queue // 2, 1)
