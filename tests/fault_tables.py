"""The pytest plugin of `scripts/faults`. It prints the tests marked `fault` as Markdown tables.

A row is named by the first line of its test's docstring, or by `record_property("fault", ...)`. A test gives what it
measured with `record_property("outcome", ...)`, or with `record_property("counts", {column: value})`.
"""

import inspect

import pytest

RUNS = pytest.StashKey[list]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" or not report.passed:
        title = (inspect.getdoc(item.obj) or item.name).splitlines()[0].removesuffix(".")
        item.config.stash.setdefault(RUNS, []).append({"fault": title, **dict(item.user_properties), "run": report})
    return report


def pytest_terminal_summary(terminalreporter, config):
    counted, outcomes = [], {}
    for run in config.stash.get(RUNS, []):
        if not run["run"].passed:
            outcomes.setdefault(run["fault"], []).append(f"**{run['run'].outcome.upper()}**")
        elif "counts" in run:
            counted.append({"Fault": run["fault"], **run["counts"]})
        else:
            outcomes.setdefault(run["fault"], []).append(run.get("outcome", "passed"))
    others = [{"Fault": fault, "Outcome": "; ".join(dict.fromkeys(found))} for fault, found in outcomes.items()]
    for rows in filter(None, (counted, others)):
        terminalreporter.line("")
        for cells in rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows):
            terminalreporter.line(f"| {' | '.join(cells)} |")
