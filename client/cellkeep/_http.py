"""Posts to a server until it answers, and says plainly why if it does not."""

import contextlib
import json
import logging
import os
import random
import re
import ssl
import time
from collections.abc import Callable, Generator, Iterator

import httpx

from cellkeep import errors
from cellkeep._peer import StrPath

MSGPACK = "application/msgpack"

# The server sends a heartbeat every 10 seconds.
_TIMEOUT = httpx.Timeout(45, connect=10)
_PASSING = (429, 502, 503, 504)
_RETRY_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_MAX_ERROR_SIZE = 64 << 10

_log = logging.getLogger("cellkeep")


class TryAgain(Exception):
    """`error` is what to raise if the time for trying has run out."""

    def __init__(self, error: errors.Error, pause: float = 0) -> None:
        self.error, self.pause = error, pause


class _Bearer(httpx.Auth):
    """Keeps the token out of every repr, and so out of tracebacks that show variables."""

    def __init__(self, token: str) -> None:
        self._header = f"Bearer {token}"

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = self._header
        yield request


def _context(url: httpx.URL, verify: StrPath | ssl.SSLContext | None) -> ssl.SSLContext:
    if verify is not None and url.scheme != "https":
        raise ValueError("verify goes only with an https:// URL")
    if isinstance(verify, ssl.SSLContext):
        return verify
    if verify is None:  # loading the system's certificates takes long
        return (
            ssl.create_default_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
    if not isinstance(verify, (str, os.PathLike)):
        raise TypeError("verify must be the path of a file of certificates, or an ssl.SSLContext")
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as failure:
        raise errors.Disconnected(f"cannot read the certificates in {verify}: {failure}") from None


def _parse(text: str) -> httpx.URL:
    """No message quotes the URL, which may have a secret in it."""
    with contextlib.suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.host and not (url.userinfo or url.query or url.fragment):
            return url
    raise ValueError(
        "the URL must be http[s]://HOST[:PORT][/PREFIX], with no user or query; give token= instead"
    )


def _causes(failure: BaseException | None) -> Iterator[BaseException]:
    while failure is not None:
        yield failure
        failure = failure.__cause__ or failure.__context__


class Server:
    def __init__(
        self, url: str, token: str | None, verify: StrPath | ssl.SSLContext | None, retry_for: float | None
    ) -> None:
        parsed = _parse(url)
        if token is not None and not re.fullmatch(r"[!-~]([ -~]*[!-~])?", token):
            raise ValueError("a token must be printable ASCII, with no line break and no space at either end")
        if retry_for is not None and not retry_for >= 0:
            raise ValueError("retry_for must be a number of seconds from 0 up")
        self.url = str(parsed).rstrip("/")
        self.retry_for = _RETRY_SECONDS if retry_for is None else retry_for
        self._auth = None if token is None else _Bearer(token)
        self._context = _context(parsed, verify)
        self._has_answered = False

    def client(self) -> httpx.Client:
        """One for each thread, since a shared pool takes time in proportion to its size for each request."""
        return httpx.Client(
            auth=self._auth,
            verify=self._context,
            timeout=_TIMEOUT,
            limits=httpx.Limits(keepalive_expiry=30),
            headers={"Content-Type": MSGPACK, "Accept-Encoding": "identity"},
        )

    def _refusal(self, response: httpx.Response) -> errors.Error:
        body = bytearray()
        for piece in response.iter_raw():
            if len(body := body + piece) > _MAX_ERROR_SIZE:
                break
        status = response.status_code
        said = f"{self.url} answered {status} {httpx.codes.get_reason_phrase(status)}"
        with contextlib.suppress(ValueError, LookupError, TypeError):
            error = errors.from_reply(json.loads(body)["error"])
            if error.code != "unknown_method":
                return error
            return errors.Disconnected(f"{said}: check the URL's path, and that the server is not too old")
        if status == 413:
            return errors.TooLarge(
                f"{said}: a proxy refused the request; with nginx, set client_max_body_size 64m"
            )
        if status in _PASSING:
            return errors.Disconnected(f"{said}, so a proxy did not pass the request on or got no reply")
        if status in (401, 403):
            kind = errors.Unauthorized if status == 401 else errors.Forbidden
            return kind(f"{said}, which came from a proxy or another server, and not from cellkeep")
        if response.is_redirect:
            return errors.Disconnected(f"{said}, and no redirect is followed; give the final URL")
        return errors.Disconnected(f"{said}, and not as a cellkeep server does; check the URL")

    def _explain(self, failure: httpx.RequestError) -> Exception:
        for cause in _causes(failure):
            if isinstance(cause, ssl.SSLCertVerificationError):
                return errors.Disconnected(
                    f"the certificate of {self.url} is not trusted: {cause.verify_message}. "
                    "For a private CA, give its file as verify="
                )
        reason = str(failure) or type(failure).__name__
        if not isinstance(failure, (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)):
            if "illegal" in reason and not self._has_answered:  # h11's word for what is not HTTP
                return errors.Disconnected(f"{self.url} does not speak HTTP, so it is no cellkeep server")
            return TryAgain(errors.Disconnected(f"the connection to {self.url} was lost: {reason}"))
        error = errors.Disconnected(f"cannot connect to {self.url}: {reason}")
        # An address that has never worked is more likely wrong than down.
        return TryAgain(error) if self._has_answered else error

    @contextlib.contextmanager
    def post(self, client: httpx.Client, path: str, body: bytes, kind: str) -> Iterator[httpx.Response]:
        """One attempt, which yields a 200 of the type `kind`. Raises TryAgain, or a final Error.

        Read it with `iter_raw`, since a few bytes with a Content-Encoding can unpack to any size.
        """
        try:
            with client.stream("POST", self.url + path, content=body) as response:
                if response.status_code != 200 or response.headers.get("Content-Type") != kind:
                    error = self._refusal(response)
                    if response.status_code not in _PASSING:
                        raise error
                    wait = response.headers.get("Retry-After", "")
                    raise TryAgain(error, int(wait) if re.fullmatch("[0-9]{1,6}", wait) else 0)
                if response.headers.get("Content-Encoding", "identity") != "identity":
                    raise errors.Disconnected(
                        f"{self.url} compressed its reply, which cellkeep never does; check any proxy"
                    )
                self._has_answered = True
                yield response
        except httpx.RequestError as failure:
            raise self._explain(failure) from None

    def persist(self, attempt: Callable[[], object], progress: Callable[[], int] = int) -> None:
        """Repeats `attempt` until it has failed for `retry_for` seconds in which `progress` stood still."""
        reached, began, pause = None, 0.0, 0.0
        while True:
            try:
                attempt()
                return
            except TryAgain as failure:
                error, asked = failure.error, failure.pause
            if reached != (reached := progress()):
                began, pause = time.monotonic(), 0.0
            left = began + self.retry_for - time.monotonic()
            if left <= 0:
                if isinstance(error, errors.Disconnected):
                    raise errors.Disconnected(
                        f"{error}. After trying for {self.retry_for:g} s (retry_for), "
                        "it is not known whether the request was carried out"
                    )
                raise error
            _log.info("trying again, because %s", error)
            time.sleep(min(left, max(asked, pause * random.uniform(0.5, 1))))
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
