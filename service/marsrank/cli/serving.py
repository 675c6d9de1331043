"""`marsrank serve`."""

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import NegativeActions, negative_actions_of
from marsrank.cli.options import DEFAULT_MODELS, Given, Models, serves, uses_store
from marsrank.server.settings import Settings


@serves
@uses_store
def serve(
    store_options: Given, serving: Given, models: Models = DEFAULT_MODELS, negative_actions: NegativeActions = None
) -> None:
    """Serve the active version. Each option is also a variable, such as MARSRANK_PORT.

    Keys are read from MARSRANK_API_KEY and, for callers that only ask for scores and lists, MARSRANK_READ_KEY.
    """
    from marsrank.server import process

    process.serve(
        Settings.given(
            models=models, negative_actions=negative_actions_of(negative_actions), **store_options, **serving
        )
    )


COMMANDS: Commands = {"serve": serve}
