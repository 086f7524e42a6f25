"""Webhook signatures in the Standard Webhooks scheme, so that its libraries can check them."""

import base64
import hmac
import secrets
from pathlib import Path

from scheduler.errors import UserError
from workers.contract.files import written

PREFIX = "whsec_"


def signing_key(secret: str) -> bytes:
    secret = secret.strip()
    try:
        encoded = secret.removeprefix(PREFIX)
        key = secret.encode() if encoded == secret else base64.b64decode(f"{encoded}==")
    except ValueError:
        raise UserError(f"what follows {PREFIX} in a webhook secret must be base64") from None
    if not key:
        raise UserError("a webhook secret can't be empty")
    return key


def stored_secret(path: Path) -> str:
    """Makes one the first time."""
    if not path.exists():
        with written(path) as partial:
            partial.touch(mode=0o600)
            partial.write_text(f"{PREFIX}{base64.b64encode(secrets.token_bytes(32)).decode()}\n")
    return path.read_text()


def signed_headers(key: bytes, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }
