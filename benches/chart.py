"""Draws the times of a comparison as an SVG bar chart, with a panel and a scale for each workload."""

NAMES = {"dfpipe": "dfpipe", "duckdb": "DuckDB", "clickhouse": "ClickHouse", "polars": "Polars", "datafusion": "DataFusion"}
PANEL_WIDTH, PANEL_HEIGHT = 370, 150
LABEL_WIDTH, LONGEST_BAR, ROW_HEIGHT = 90, 215, 22


def panel(workload: str, seconds: dict[str, float]) -> list[str]:
    shapes = [f'<text x="10" y="20" font-weight="bold">{workload}</text>']
    for row, name in enumerate(sorted(seconds, key=seconds.__getitem__)):
        top, width = 30 + row * ROW_HEIGHT, LONGEST_BAR * seconds[name] / max(seconds.values())
        colour = "#d9480f" if name == "dfpipe" else "#adb5bd"
        shapes += [f'<text x="10" y="{top + 13}">{NAMES[name]}</text>',
                   f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width:.0f}" height="16" fill="{colour}"/>',
                   f'<text x="{LABEL_WIDTH + width + 6:.0f}" y="{top + 13}">{seconds[name]:.2f} s</text>']
    return shapes


def bars(results: dict[str, dict[str, float]]) -> str:
    width, height = 2 * PANEL_WIDTH, (len(results) + 1) // 2 * PANEL_HEIGHT
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">',
             '<rect width="100%" height="100%" fill="white"/>']
    for index, (workload, seconds) in enumerate(results.items()):
        row, column = divmod(index, 2)
        lines += [f'<g transform="translate({column * PANEL_WIDTH} {row * PANEL_HEIGHT})">', *panel(workload, seconds), "</g>"]
    return "\n".join([*lines, "</svg>", ""])
