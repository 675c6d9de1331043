import os
import shutil
import time
from types import SimpleNamespace

import pytest

from tests.redis_servers import RedisServer
from tests.running import RunningService, marsrank

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest_plugins = ["tests.browser"]


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A generated log that ends now, two versions trained on it (v1 is active), and a store that holds it."""
    from tests.shops import END, generate, moved, publish

    folder = tmp_path_factory.mktemp("shop")
    # Other dates round the counts otherwise, and give another model. So the log moves to the present after training.
    log = generate(users=1500, days=120)
    first = publish(
        log,
        folder / "models",
        epochs=2,
        final_epochs=1,
        validation_share=0.3,
        sparse_model="tin+mars",
        dense_model="dnn+mars",
    )
    second = publish(log, folder / "models", epochs=1, final_epochs=0, sparse_model="dnn+mars", dense_model="dnn")
    log = moved(log, [first, second], int(time.time()) - END)
    events, items = log.write(folder)
    marsrank("import", events, "--items", items, store=f"sqlite:///{folder}/store.db")
    return SimpleNamespace(log=log, events=events, items=items, models=folder / "models", store=folder / "store.db")


@pytest.fixture
def own(shop, tmp_path):
    """Settings for a service with a copy of the shop's models and store."""
    shutil.copytree(shop.models, tmp_path / "models")
    for path in shop.store.parent.glob("store.db*"):
        shutil.copy(path, tmp_path)
    return {"models": tmp_path / "models", "store": f"sqlite:///{tmp_path}/store.db"}


@pytest.fixture(scope="session")
def service(shop):
    """The shop on a real Redis, shared by tests that write only users and items of their own."""
    with RedisServer() as redis:
        marsrank("import", shop.events, "--items", shop.items, store=redis.url)
        with RunningService(models=shop.models, store=redis.url) as running:
            yield running
