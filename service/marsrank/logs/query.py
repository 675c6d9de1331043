"""--select and --items-select: a user's query over the table `rows`, in a database that can reach nothing else."""

from pathlib import Path

import duckdb

from marsrank.errors import MarsrankError
from marsrank.logs.expressions import first_that_binds, names_in
from marsrank.logs.source import Source
from marsrank.logs.sql import Database, cause_of, identifier, literal
from marsrank.logs.summary import listed


def run_query(db: Database, folder: Path, sources: list[Source], query: str, option: str) -> Path:
    """Returns the result as a Parquet file. `db` loses its access to all files outside `folder` but the sources'."""
    result, query = folder / "result.parquet", query.strip().rstrip(";")
    files = [
        f"SELECT {', '.join(f'{c.cell} AS {identifier(c.name or c.cell)}' for c in one.columns)} FROM ({one.relation})"
        for one in sources
    ]
    try:
        db.execute(f"CREATE VIEW given_rows AS {' UNION ALL BY NAME '.join(files)}")
        given = ", ".join(literal(file.resolve()) for file in folder.glob("*.parquet"))
        db.execute(f"""SET allowed_directories = [{literal(folder)}]; SET allowed_paths = [{given}];
            SET enable_external_access = false; SET python_enable_replacements = false""")
        types = {row[0]: row[1] for row in db.execute("DESCRIBE given_rows").fetchall()}
        named = {name.lower() for name in names_in(query)}
        choices = {name: _casts(db, name, kind) if name.lower() in named else [""] for name, kind in types.items()}

        def bind(casts: dict[str, str]) -> list[str]:
            cells = ", ".join(f"{identifier(name)}{cast} AS {identifier(name)}" for name, cast in casts.items())
            db.execute(f'CREATE OR REPLACE VIEW "rows" AS SELECT {cells} FROM given_rows')
            return db.sql(query).columns

        kinds = [statement.type.name for statement in db.extract_statements(query)]
        if kinds not in (["SELECT"], ["MULTI"]):  # a PIVOT is a MULTI statement
            raise MarsrankError(f"{option}: give one query, such as 'SELECT * FROM rows'")
        names = [name.lower() for name in first_that_binds(choices, bind)]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise MarsrankError(f"{option}: gives {listed(twice)} twice; write SELECT * REPLACE (... AS {twice[0]})")
        db.sql(query).write_parquet(str(result))
    except duckdb.PermissionException:
        raise MarsrankError(f"{option}: a query may read only `rows`, which holds the files given") from None
    except duckdb.Error as error:
        columns = listed(dict.fromkeys(column.name for source in sources for column in source.columns))
        raise MarsrankError(f"{option}: {cause_of(error)} (the table `rows` has {columns})") from None
    return result


def _casts(db: Database, name: str, kind: str) -> list[str]:
    """Text stays text unless the query needs a number, and the column holds nothing else."""
    cell = identifier(name)
    whole = rf"bool_and(regexp_full_match({cell}, '-?\d{{1,18}}'))"
    probe = f"SELECT count({cell}) = count(TRY_CAST({cell} AS DOUBLE)), {whole} FROM given_rows"
    is_numeric, is_whole = db.execute(probe).fetchall()[0] if kind == "VARCHAR" else (False, False)
    return ["", "::BIGINT" if is_whole else "::DOUBLE"] if is_numeric else [""]
