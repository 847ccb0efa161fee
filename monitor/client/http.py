"""One daemon's API, with each way that a request fails put in a line."""

from contextlib import suppress
from typing import Any

import httpx

from monitor.model.errors import TrainmonError
from monitor.model.hosts import is_loopback
from monitor.model.proxies import proxy_for

TIMEOUT = httpx.Timeout(30, connect=5)
PAGE_SIZE = 1000


class Client:
    def __init__(self, url: str, token: str | None, *, is_local: bool = False) -> None:
        address = _address(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._has_token = bool(token)
        # Clusters set proxy variables, seldom with an exception for the machine itself.
        proxy = None if is_local or is_loopback(address.host) else proxy_for(self.url)
        try:
            self._http = httpx.Client(
                base_url=address,
                headers=_authorization(token) if token else None,
                timeout=TIMEOUT,
                transport=httpx.HTTPTransport(proxy=proxy),
            )
        except (ImportError, OSError, ValueError, httpx.InvalidURL):
            cause = "a proxy or certificate variable is unusable"
            raise TrainmonError(f"cannot reach {self.url}: {cause}") from None

    def get(self, route: str, key: str, **query: Any) -> dict[str, Any]:
        """An answer that holds that key."""
        return self._object(self._request("GET", f"api/v1/{route}", params=_given(query)), key)

    def find(self, route: str, key: str, **query: Any) -> dict[str, Any] | None:
        """Like `get`, but None if there is no such thing."""
        response = self._request("GET", f"api/v1/{route}", params=_given(query))
        return (
            None if response.status_code == httpx.codes.NOT_FOUND else self._object(response, key)
        )

    def list_all(self, route: str, **query: Any) -> list[Any]:
        """Every page of `runs`, `alerts` or the like."""
        page = self.get(route, route, limit=PAGE_SIZE, **query)
        items = list(page[route])
        while page.get("next") is not None:
            page = self.get(route, route, limit=PAGE_SIZE, after=page["next"], **query)
            items += page[route]
        return items

    def post(self, route: str, body: dict[str, Any] | None = None) -> Any:
        return self._object(self._request("POST", f"api/v1/{route}", json=body), "id")

    def delete(self, route: str) -> None:
        self._check(self._request("DELETE", f"api/v1/{route}"))

    def health_problem(self) -> str | None:
        response = self._request("GET", "healthz")
        return None if response.is_success else _why(response)

    def close(self) -> None:
        self._http.close()

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self._http.request(method, path, **options)
        except httpx.TimeoutException:
            raise TrainmonError(f"{self.url} did not answer in time") from None
        except httpx.HTTPError as error:
            raise TrainmonError(f"no daemon answers at {self.url}: {error}") from None
        except UnicodeError:
            raise TrainmonError("an argument is not UTF-8 text") from None

    def _object(self, response: httpx.Response, key: str) -> dict[str, Any]:
        self._check(response)
        with suppress(ValueError):
            if isinstance(answer := response.json(), dict) and key in answer:
                return answer
        raise TrainmonError(f"{self.url} answers, but not as trainmon does")

    def _check(self, response: httpx.Response) -> None:
        is_private = 'realm="owner"' in response.headers.get("www-authenticate", "")
        if response.status_code == httpx.codes.UNAUTHORIZED and not is_private:
            problem = "refused the token" if self._has_token else "needs a token"
            raise TrainmonError(f"{self.url} {problem}: set --token or TRAINMON_TOKEN")
        if not response.is_success:
            raise TrainmonError(f"{self.url} answered {response.status_code}: {_why(response)}")


def _address(url: str) -> httpx.URL:
    """Takes `host:port` too, and a link copied from the dashboard."""
    try:
        address = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
    except (httpx.InvalidURL, UnicodeError):
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise TrainmonError("--url must be an address such as http://127.0.0.1:8765")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    return address.copy_with(host=host, query=None, fragment=None)


def _authorization(token: str) -> dict[bytes, bytes]:
    # httpx would refuse it too, with an error that shows it.
    if any(character < " " for character in token.strip()):
        raise TrainmonError("the token holds a control character")
    return {b"Authorization": f"Bearer {token}".strip().encode(errors="surrogateescape")}


def _given(query: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}


def _why(response: httpx.Response) -> str:
    if response.has_redirect_location:
        return f"it has moved to {response.headers['location']}"
    with suppress(ValueError, LookupError, TypeError):
        detail = response.json()["detail"]
        return detail if isinstance(detail, str) else f"{detail[0]['loc'][-1]}: {detail[0]['msg']}"
    return response.reason_phrase
