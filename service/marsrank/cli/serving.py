"""`marsrank serve`."""

from marsrank.cli.groups import Commands
from marsrank.cli.options import DEFAULT_MODELS, Given, Models, serves, uses_store
from marsrank.server.settings import Settings


@serves
@uses_store
def serve(store_options: Given, serving: Given, models: Models = DEFAULT_MODELS) -> None:
    """Serve the active version. Each option is also a variable, such as MARSRANK_PORT.

    Keys are read from MARSRANK_API_KEY and, for callers that only ask for scores and lists, MARSRANK_READ_KEY.
    """
    from marsrank.server import process

    process.serve(Settings.given(models=models, **store_options, **serving))


COMMANDS: Commands = {"serve": serve}
