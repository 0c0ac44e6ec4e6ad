"""What the caller may do."""

from fastapi import APIRouter, Request

from ramet.server.guard import GuardedRoute, needs
from ramet.server.responses import TokenResponse

router = APIRouter(tags=["access"], route_class=GuardedRoute)


@router.get("/token", openapi_extra=needs())
async def get_token(request: Request) -> TokenResponse:
    """The name and scopes of the token that this request carries."""
    return TokenResponse(**request.state.token.to_dict())
