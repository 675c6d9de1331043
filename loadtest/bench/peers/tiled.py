"""Runs a model the usual way: one row for each candidate, each with a copy of the history."""

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.model.graph_model import BY_CANDIDATE, EncodedUsers, GraphModel
from marsrank.ranker.model.model import Scores
from marsrank.ranker.routes import Route
from marsrank.versions.graph import Graph

# The most events × candidates in one run. Larger runs outgrow the CPU's caches, and cost more.
TILED_CELLS = 3200


def score_tiled(
    model: GraphModel, heads: dict[Route, Graph], users: EncodedUsers, rows: Ints, _: None = None
) -> Scores:
    """Items' vectors and live signals are not tiled: the peer gets those as cheaply as marsrank does."""
    user_graph, head = model.trained.user_graphs[users.route], heads[users.route]
    inputs, parts = model.head_inputs(users, rows), []
    of_user = {name: inputs[name] for name in {*user_graph.input_names, *head.input_names} - {*user_graph.outputs}}
    of_candidate = {name: of_user.pop(name) for name in BY_CANDIDATE}
    at_once = max(1, TILED_CELLS // users.event_rows.shape[1])
    for start in range(0, rows.size, at_once):
        user, place = np.divmod(np.arange(start, min(start + at_once, rows.size)), rows.shape[1])
        tiled = {name: array.take(user, 0) for name, array in of_user.items()}
        tiled |= {name: array[user, place][:, None] for name, array in of_candidate.items()}
        parts.append(head.run(tiled | user_graph.run(tiled))["scores"])
    return Scores(np.concatenate(parts).reshape(rows.shape), lambda *_: {})
