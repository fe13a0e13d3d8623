"""An MCP server on the Python SDK that is its own authorization server.

    python oauth_server.py PORT

Its access tokens last two seconds. A refresh token is good once, and its second use ends the
login. `POST /end-logins` revokes everything, and `GET /counts` says what has happened.
"""

# The SDK is installed only where this runs.
# mypy: disable-error-code="import-not-found"

import secrets
import sys
import time
from collections import Counter
from typing import Any

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

SECONDS = 2
PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"
RESOURCE = f"{ORIGIN}/mcp"


class Provider:
    def __init__(self) -> None:
        self.clients: dict[str, Any] = {}
        self.codes: dict[str, Any] = {}
        self.access: dict[str, tuple[Any, float]] = {}
        self.refresh: dict[str, Any] = {}
        self.used: set[str] = set()
        self.counts: Counter[str] = Counter()

    async def get_client(self, client_id: str) -> Any:
        return self.clients.get(client_id)

    async def register_client(self, client_info: Any) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: Any, params: Any) -> Any:
        code = secrets.token_urlsafe()
        fields = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client: Any, code: str) -> Any:
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client: Any, code: Any) -> Any:
        return self.issue(client, code.scopes, code.resource)

    async def load_refresh_token(self, client: Any, token: str) -> Any:
        if token in self.used:
            self.counts["reuses"] += 1
            self.end_logins()
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client: Any, token: Any, scopes: list[str]) -> Any:
        self.counts["refreshes"] += 1
        self.used.add(token.token)
        self.end_logins()
        return self.issue(client, scopes, token.resource)

    async def load_access_token(self, token: str) -> Any:
        found, expiry = self.access.get(token, (None, 0.0))
        return found if time.monotonic() < expiry else None

    async def revoke_token(self, token: Any) -> None:
        self.counts["revocations"] += 1
        self.end_logins()

    def end_logins(self) -> None:
        self.access.clear()
        self.refresh.clear()

    def issue(self, client: Any, scopes: list[str], resource: str) -> Any:
        access, refresh = (f"planted-{secrets.token_urlsafe()}" for _ in range(2))
        grant = {"client_id": client.client_id, "scopes": scopes, "resource": resource}
        self.access[access] = (AccessToken(token=access, **grant), time.monotonic() + SECONDS)
        self.refresh[refresh] = RefreshToken(token=refresh, **grant)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=SECONDS)


provider = Provider()
auth = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=RESOURCE,
    validate_token_resource=True,
    required_scopes=["tools"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["tools"]),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("peer", auth=auth, auth_server_provider=provider)


def echo(message: str) -> str:
    """Repeats a message."""
    provider.counts["calls"] += 1
    return f"Echo: {message}"


async def end_logins(request: Any) -> Any:
    provider.end_logins()
    return JSONResponse({})


async def counts(request: Any) -> Any:
    return JSONResponse(provider.counts)


server.add_tool(echo)
server.custom_route("/end-logins", ["POST"])(end_logins)
server.custom_route("/counts", ["GET"])(counts)
server.run("streamable-http", host="127.0.0.1", port=PORT)
