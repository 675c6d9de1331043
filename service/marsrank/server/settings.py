"""Serving settings. Each but the keys is an option of `marsrank serve`, and each is a MARSRANK_* variable."""

import ipaddress
from dataclasses import asdict, dataclass
from pathlib import Path

from marsrank.events import NEGATIVE_ACTIONS
from marsrank.ranker.routes import MOST_BARE_ITEMS
from marsrank.store.settings import StoreSettings, setting, variable_for

# These come from the environment only: options show in the list of processes.
KEYS = ("api_key", "read_key")


@dataclass(frozen=True, repr=False)
class Settings(StoreSettings):
    models: Path = setting(Path("models"), "The folder of model versions.")  # noqa: RUF009
    host: str = setting("127.0.0.1", "Any address but loopback needs MARSRANK_API_KEY or --no-auth.")
    port: int = setting(8000, "The port to listen on.", ge=1, le=65535)
    workers: int = setting(1, "Processes, of one core each.", ge=1)
    dense_from: int | None = setting(None, "Events from which a user is dense. Default: as trained.", ge=1)

    api_key: str | None = None
    read_key: str | None = None
    no_auth: bool = setting(False, "Serve any address with no key.")
    allowed_hosts: str = setting("", "Host names to answer to with no key, as A,B.")

    max_candidates: int = setting(10_000, "Candidates in one request.", ge=1)
    max_batch: int = setting(10_000, "Events or items in one request.", ge=1)
    negative_actions: str = setting(NEGATIVE_ACTIONS, "Actions that reject an item, as A,B; '' for none.")
    max_bare_items: int = setting(MOST_BARE_ITEMS, "Ids kept that have no attributes and are in no model.", ge=0)
    max_body_mb: float = setting(8.0, "The size of a request's body.", gt=0)
    max_queue_ms: float = setting(1000.0, "With more scoring than this waiting, answer 503.", gt=0)

    drift_window_s: float = setting(3600.0, "How far back drift looks.", gt=0)
    drift_min_samples: int = setting(300, "Fewer requests give no verdict.", ge=20)
    drift_threshold: float = setting(0.25, "The PSI that raises an alarm.", gt=0)
    drift_replays: bool = setting(False, "Count requests that give `at` for drift.")

    journal: Path | None = setting(None, "Record scores and events in this folder.")  # noqa: RUF009
    journal_max_mb: float = setting(1024.0, "Beyond this size the journal's oldest records go.", gt=0)
    access_log: bool = setting(False, "Print a JSON line for each request, with no user ids.")

    def __post_init__(self) -> None:
        if not (_is_loopback(self.host) or self.needs_key or self.no_auth):
            raise ValueError(
                f"{self.host} can be reached from other machines: set MARSRANK_API_KEY, "
                "or pass --no-auth if something else guards the service"
            )

    @property
    def needs_key(self) -> bool:
        return bool(self.api_key or self.read_key)

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def as_environment(self) -> dict[str, str]:
        return {variable_for(name): str(value) for name, value in asdict(self).items() if value is not None}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
