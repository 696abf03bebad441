"""The figures as Markdown."""

from benchmarks.cost.measure import BY_HAND, CONTESTANTS, FULL, PLAIN

# A contestant, a case, and the most that it may cost as a multiple of another contestant.
GOALS = [
    (PLAIN, "20 steps", 1.4, BY_HAND),
    (PLAIN, "200 steps", 0.8, BY_HAND),
    (PLAIN, "20 steps, sync tool", 1.6, BY_HAND),
    (PLAIN, "200 steps, sync tool", 1.0, BY_HAND),
    (PLAIN, "20 steps, streamed", 1.4, BY_HAND),
    (PLAIN, "200 steps, streamed", 0.8, BY_HAND),
    *(
        (FULL, f"{n} steps{how}", 1.0, "forge-guardrails")
        for how in ("", ", sync tool", ", streamed")
        for n in (20, 200)
    ),
    *((FULL, "200 steps", 0.2, peer) for peer in ("LangChain", "openai-agents", "pydantic-ai")),
    (PLAIN, "chunk", 1.5, BY_HAND),
    (PLAIN, "first reply", 1.4, BY_HAND),
    (PLAIN, "first reply, typed tool", 1.7, BY_HAND),
]


def table(head: list[str], rows: list[list[object]]) -> str:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _cell(title: str, found: dict | None) -> str:
    if found is None:
        return "not run"
    if title.startswith("chunk"):
        cost = f"{found['seconds'] * 1e6:.0f} µs"
    else:
        cost = f"{found['seconds'] * 1e3:,.{0 if title.startswith('first') else 2}f} ms"
    return f"{cost} ({found['ratio']:.2f}×)"


def _costs(figures: dict, titles: list[str], *, with_packages: bool = False) -> str:
    rows = []
    for name in (one.name for one in CONTESTANTS):
        if name in figures["packages"]:
            cells = [_cell(title, figures["cases"][title].get(name)) for title in titles]
        else:
            cells = ["missing"] * len(titles)
        rows.append([name, *cells, *[figures["packages"].get(name, "missing")] * with_packages])
    return table(["Client", *titles, *["packages"] * with_packages], rows)


def _scale(figures: dict) -> str:
    rows = []
    for row in figures["scale"]:
        cpu = memory = each = "**failed**"
        if "seconds" in row:
            cpu, memory = f"{row['seconds'] * 1e3:.2f} ms", f"{row['memory'] / 1e6:.1f} MB"
            each = f"{row['memory'] / (row['runs'] * row['steps']) / 1e3:.0f} kB"
        size, results = f"{row['runs']:,} × {row['steps']:,}", f"{row['results'] / 1e6:.1f} MB"
        rows.append([row["name"], size, cpu, results, memory, each])
    head = ["Client", "runs at once × steps", "CPU per step", "tool results", "peak memory added", "per step"]
    return table(head, rows)


def _goals(figures: dict) -> str:
    rows = []
    for name, title, most, other in GOALS:
        case, measured = figures["cases"][title], ["missing", ""]
        if other in case:
            ratio = case[name]["ratio"] / case[other]["ratio"]
            measured = [f"{ratio:.2f}×", "met" if ratio <= most else "**missed**"]
        rows.append([name, title, f"{most:.1f}× {other}", *measured])
    return table(["Client", "Case", "At most", "Measured", "Goal"], rows)


def markdown(figures: dict) -> str:
    steps = [title for title in figures["cases"] if "steps" in title]
    others = [title for title in figures["cases"] if title not in steps]
    versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items())
    sections = {
        "CPU per step": _costs(figures, steps),
        "Chunks, start and packages": _costs(figures, others, with_packages=True),
        "Many runs, and long ones": _scale(figures),
        "Goals": _goals(figures),
    }
    return "\n\n".join(
        [f"{figures['machine']}; {versions}.", *(f"### {k}\n\n{v}" for k, v in sections.items())]
    )
