"""Which rows of a table `events` are rejections, and which were chosen."""

from marsrank.events import REJECTED, action_name
from marsrank.logs.sql import Database, literal, scalar

# SQL for the rows that enter histories.
CHOSEN = "coalesce(label, 1) = 1"


def mark_rejections(db: Database, negative_actions: frozenset[str]) -> int:
    """Gives the rows with a negative action their label, and returns the number of all rejections."""
    # Matched here and not in SQL, whose `lower` and `trim` differ from those that the service applies.
    actions = db.execute("SELECT DISTINCT action FROM events").fetchall()
    if negative := [literal(action) for (action,) in actions if action_name(action) in negative_actions]:
        db.execute(f"""UPDATE events SET label = {REJECTED}
            WHERE action IN ({", ".join(negative)}) AND label IS DISTINCT FROM 1""")
    return int(scalar(db, f"SELECT count(*) FROM events WHERE label = {REJECTED}"))
