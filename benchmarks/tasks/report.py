"""The kept results as Markdown."""

import json

from surefoot.evaluation.journal import Journal, rows, summarize, table

_HEADING = (
    "{model}, llama-server {build}, context {context}. Suite {suite}, checks {checks}. Temperature "
    "{temperature:g}, {max_tokens} tokens a reply, {max_steps} model calls a turn and {time_limit} s a task."
)


def report(folder):
    """Each contestant's latest setup. Only results of the same conditions share a table."""
    groups = {}
    for file in sorted(folder.glob("*.jsonl")):
        if kept := list(rows(file)):
            setup = kept[-1]["setup"]
            if outcomes := list(Journal(folder, file.stem, setup).outcomes.values()):
                groups.setdefault(json.dumps(setup["conditions"]), {})[file.stem] = setup, outcomes
    return "\n\n".join(_section(json.loads(key), group) for key, group in groups.items())


def _section(conditions, group):
    cells = table({name: summarize(outcomes) for name, (_, outcomes) in group.items()})
    for label, status in (("Out of time", "timeout"), ("Ended in an error", "error")):
        cells.append([label, *(str(sum(o.status == status for o in items)) for _, items in group.values())])
    cells.append(["Version", *(setup["version"] for setup, _ in group.values())])
    cells.append(["Chat template", *(setup["template"] for setup, _ in group.values())])
    cells.insert(1, ["---", *["---:"] * len(group)])
    lines = [
        _HEADING.format(**conditions),
        "",
        *("| " + " | ".join(map(str.strip, row)) + " |" for row in cells),
    ]
    if short := [name for name, (_, outcomes) in group.items() if len(outcomes) < conditions["tasks"]]:
        lines += ["", f"Unfinished, of {conditions['tasks']} tasks: {', '.join(short)}."]
    return "\n".join(lines)
