"""Signs the links that give a browser's chats to another. Only someone who can read the home can make one."""

import hashlib
from pathlib import Path

from itsdangerous import BadData, URLSafeTimedSerializer

from pipeline import FrametalkError
from pipeline.owner import Owner
from ui.server.accounts import home_secret

VALID_SECONDS = 15 * 60


def recovery_token(home: Path, owner: Owner) -> str:
    return _serializer(home).dumps(str(owner))


def recovered_owner(home: Path, token: str) -> Owner:
    try:
        return Owner.of(_serializer(home).loads(token, max_age=VALID_SECONDS))
    except BadData as error:
        raise FrametalkError(
            "This link is incomplete or has expired; run `frametalk recover` again."
        ) from error


def _serializer(home: Path) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(
        home_secret(home), "recover", signer_kwargs={"digest_method": hashlib.sha256}
    )
