"""Results as a Markdown table and as a chart."""

from html import escape

from benchmarks.harness import Result


def table(results: list[Result]) -> str:
    rows = [("Work", "Ramet", "Baseline", "Baseline ÷ Ramet", "Target", "Met"), ("---",) * 6]
    for it in results:
        baseline = (
            "" if it.baseline is None else f"{_amount(it.baseline, it.unit)}, {it.baseline_name}"
        )
        ratio = f"{it.baseline / it.ramet:.3g}" if it.baseline and it.ramet else ""
        met = ("yes" if it.met else "**no**") if it.target else ""
        rows.append((it.work, _amount(it.ramet, it.unit), baseline, ratio, it.target, met))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def chart(results: list[Result]) -> str:
    """A pair of bars for each result whose target is a speed-up."""
    shown = [it for it in results if it.baseline and it.ramet and it.target.endswith("× faster")]
    height = 58 * len(shown) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for number, it in enumerate(shown):
        top, baseline = 58 * number + 20, it.baseline or 0
        title = f"{it.work.replace('`', '')}: {baseline / it.ramet:.1f}×"
        parts.append(f'<text x="10" y="{top}" font-weight="bold">{escape(title)}</text>')
        bars = ((baseline, it.baseline_name, "#adb5bd"), (it.ramet, "Ramet", "#2b8a3e"))
        for row, (value, name, colour) in enumerate(bars):
            y, width = top + 6 + 16 * row, 340 * value / max(baseline, it.ramet)
            label = escape(f"{_amount(value, it.unit)}, {name.replace('`', '')}")
            parts.append(f'<rect x="10" y="{y}" width="{width:.1f}" height="13" fill="{colour}"/>')
            parts.append(f'<text x="{width + 16:.1f}" y="{y + 11}">{label}</text>')
    return "\n".join([*parts, "</svg>\n"])
