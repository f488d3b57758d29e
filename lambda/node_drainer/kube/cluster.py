"""The connection to the Kubernetes API: endpoint, CA, token, and requests on raw JSON.

The client's typed API classes cost 90 MB and a second to import, so only its transport is used.
"""

import base64
import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any
from urllib.parse import quote, urlencode

from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from urllib3.exceptions import HTTPError

from ..aws.clients import AWS_ERRORS, Aws, error_code
from ..model.clock import Clock, within
from ..model.wire import Json, plain

# Evictions in flight at once. More only queue up in the API server.
CONCURRENCY = 16
# EKS honours a token for 15 minutes from its signing.
TOKEN_SECONDS = 600
CONNECT_SECONDS = 3
# These two are for a whole request. A write waits for admission webhooks, which may take 30 s.
READ_SECONDS = 20
WRITE_SECONDS = 40
# For each page of a list, so that one refusal does not throw away all the pages before it.
READ_ATTEMPTS = 5
# Small pages bound memory: a node or a pod is about 50 KB once parsed.
PAGE = 250
# An outage fails every request. EKS need not hear of each one.
DESCRIBE_EVERY = 5
# Connections do not survive the time that Lambda keeps a process frozen, and may die without a word.
IDLE_SECONDS = 45


class ClusterError(Exception):
    """The cluster did not do what was asked. Status 0 means that it could not be asked."""

    def __init__(self, message: str, status: int = 0, details: Json | None = None, retry_after: int = 0) -> None:
        super().__init__(plain(message, 1000))
        self.status = status
        self.details = details or {}
        self.retry_after = retry_after

    @property
    def by_admission(self) -> bool:
        """A webhook or a policy said no, or is down and fails closed."""
        return any(words in str(self) for words in ("admission webhook", "failed calling webhook", "AdmissionPolicy"))

    @property
    def is_refusal(self) -> bool:
        """Asking again is unlikely to help."""
        return self.by_admission or self.status in (400, 403, 422)


class ClusterGone(Exception):
    """EKS says that there is no such cluster."""


@contextmanager
def tolerating(*statuses: int, refusals: bool = False) -> Iterator[None]:
    """Go on after the block if the cluster answers with one of these or, with `refusals`, refuses in any way."""
    try:
        yield
    except ClusterError as error:
        if error.status not in statuses and not (refusals and error.is_refusal):
            raise


def path(kind: str, namespace: str | None = None, name: str | None = None) -> str:
    """The URL path of `kind`, such as `pods`, `apps/deployments` or `group/v2/things`. Names stay text."""
    group, _, plural = kind.rpartition("/")
    parts = [f"/apis/{group}{'' if '/' in group else '/v1'}" if group else "/api/v1"]
    parts += ["namespaces", quote(namespace, safe="")] if namespace else []
    return "/".join([*parts, plural, *([quote(name, safe="")] if name else [])])


def sign_token(sts: Any, cluster_name: str) -> str:
    def name_cluster(request: Any, **_: Any) -> None:
        request.headers["x-k8s-aws-id"] = cluster_name

    hook = "before-sign.sts.GetCallerIdentity"
    sts.meta.events.register(hook, name_cluster)
    try:
        # EKS refuses boto3's default expiry of an hour.
        url = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
    finally:
        sts.meta.events.unregister(hook, name_cluster)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")


def tls_context(ca: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca)
    # The CAs of old clusters lack key identifiers, which Python 3.13 demands. The chain and the
    # hostname are checked all the same.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Cluster:
    def __init__(self, name: str, aws: Aws, clock: Clock) -> None:
        self.name = name
        self._aws = aws
        self._clock = clock
        self._lock = Lock()
        self._client: Any = None
        self._address = ("", "")
        self._described = self._signed = self._used = float("-inf")
        self._token = ""

    def describe(self) -> Json:
        try:
            return dict(self._aws.call("eks", "describe_cluster", name=self.name)["cluster"])
        except AWS_ERRORS as error:
            if error_code(error) == "ResourceNotFoundException":
                raise ClusterGone(f"EKS has no cluster named {self.name} in this account and region") from None
            raise ClusterError(f"cannot describe cluster {self.name}: {error}") from error

    def _connect(self) -> None:
        described = self.describe()
        self._described = self._clock.now()
        address = described.get("endpoint", ""), described.get("certificateAuthority", {}).get("data", "")
        if not all(address):
            raise ClusterError(f"cluster {self.name} is {described.get('status')} and has no endpoint")
        if address != self._address:
            configuration = Configuration(host=address[0])
            configuration.retries = False  # urllib3's retries sleep past any timeout.
            configuration.connection_pool_maxsize = 2 * CONCURRENCY
            client = ApiClient(configuration)
            context = tls_context(base64.b64decode(address[1]).decode())
            client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context
            self._client, self._address = client, address

    def _send(self, method: str, target: str, body: Json | None, timeout: tuple[float, float]) -> Any:
        with self._lock:
            if self._client is None:
                self._connect()
            if self._clock.now() - self._used > IDLE_SECONDS:
                self._client.rest_client.pool_manager.clear()
            self._used = self._clock.now()
            if self._clock.now() - self._signed > TOKEN_SECONDS:
                self._token, self._signed = sign_token(self._aws["sts"], self.name), self._clock.now()
            client, url = self._client, self._address[0] + target
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Accept": "application/json",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": "node-drainer",
        }
        return client.call_api(method, url, headers, body, _request_timeout=timeout).response

    def open(self, method: str, url: str, query: Json, body: Json | None, silence: float) -> Any:
        """Send a request, and return the unread response if it succeeded. It may be silent for that long."""
        timeout = (CONNECT_SECONDS, silence)
        target = f"{url}?{urlencode(query)}" if query else url
        try:
            client = self._client
            try:
                response = self._send(method, target, body, timeout)
            except (HTTPError, ApiException):
                # The cluster may be deleted, or its CA rotated, since this process last asked.
                with self._lock:
                    if self._clock.now() - self._described >= DESCRIBE_EVERY:
                        self._connect()
                if client in (None, self._client):
                    raise
                response = self._send(method, target, body, timeout)
            if response.status == 401:
                response.drain_conn()
                self._signed = float("-inf")
                response = self._send(method, target, body, timeout)
            if response.status >= 300:
                raise _refusal(response)
        except (HTTPError, ApiException) as error:
            raise ClusterError(f"cannot reach cluster {self.name}: {plain(error, 300)}") from error
        return response

    def watch(self, url: str, query: Json, silence: float) -> Any:
        try:
            return within(READ_SECONDS, lambda: self.open("GET", url, query, None, silence))
        except TimeoutError:
            raise ClusterError(f"cluster {self.name} did not answer within {READ_SECONDS} s") from None

    def request(self, method: str, url: str, body: Json | None = None, **query: Any) -> Json:
        seconds = READ_SECONDS if method == "GET" else WRITE_SECONDS
        response: Any = None

        def exchange() -> Any:
            nonlocal response
            response = self.open(method, url, query, body, seconds)
            return json.loads(response.data)

        try:
            answer = within(seconds, exchange)
        except TimeoutError:
            with suppress(AttributeError, OSError, ValueError, RuntimeError):
                response.shutdown()
            raise ClusterError(f"cluster {self.name} did not answer within {seconds} s") from None
        except (HTTPError, ValueError) as error:
            raise ClusterError(f"cluster {self.name} gave a broken answer: {plain(error, 300)}") from error
        if not isinstance(answer, dict) or not {"kind", "metadata"} <= set(answer):
            raise ClusterError(f"cluster {self.name} gave an answer that is no Kubernetes object")
        return answer

    def _read(self, url: str, **query: Any) -> Json:
        """Ask again when told to slow down, and after any passing failure in the middle of a list."""
        for _ in range(READ_ATTEMPTS - 1):
            try:
                return self.request("GET", url, **query)
            except ClusterError as error:
                passing = error.status == 0 or error.status >= 500
                if error.status != 429 and not (passing and query.get("continue")):
                    raise
                self._clock.wait(min(error.retry_after, 2) or 0.5)
        return self.request("GET", url, **query)

    def get(self, url: str) -> Json | None:
        """The object, or None if the cluster says that there is none."""
        try:
            return self._read(url)
        except ClusterError as error:
            # A 404 that names no object is a proxy's, or a server's that is still starting.
            if error.status == 404 and error.details.get("name"):
                return None
            raise

    def pages(self, url: str, **query: Any) -> Iterator[Json]:
        query = {"limit": PAGE} | query
        while True:
            page = self._read(url, **query)
            if "items" not in page:
                raise ClusterError(f"cluster {self.name} answered a list with a {page['kind']}")
            query["continue"] = page["metadata"].get("continue")
            yield page
            if not query["continue"]:
                return

    def each(self, url: str, **query: Any) -> Iterator[Json]:
        for page in self.pages(url, **query):
            yield from page.pop("items") or ()


def _refusal(response: Any) -> ClusterError:
    body = response.data.decode(errors="replace")
    try:
        status = dict(json.loads(body))
    except (ValueError, TypeError):
        status = {"message": body}  # Priority and fairness, and proxies, answer in plain text.
    retry_after = response.headers.get("Retry-After", "")
    return ClusterError(
        str(status.get("message") or f"HTTP {response.status}").strip()[:500],
        response.status,
        status["details"] if isinstance(status.get("details"), dict) else None,
        int(retry_after) if retry_after.isdigit() else 0,
    )
