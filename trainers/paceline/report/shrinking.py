"""Size against score, for the console and as a page."""

from collections.abc import Iterator, Mapping

from paceline.report.charts import Line, chart
from paceline.report.limits import limit_heads, limit_text
from paceline.report.sections import ComparisonSection, Ruling, mean_text, sections_page, sections_text
from paceline.results import ScoredNetwork, ShrinkResult


def shrinking_text(results: Mapping[str, ShrinkResult]) -> str:
    return sections_text(_sections(results))


def shrinking_page(results: Mapping[str, ShrinkResult]) -> str:
    return sections_page("Size against score", ["Networks tried", "The share to keep"], _sections(results))


def _sections(results: Mapping[str, ShrinkResult]) -> Iterator[ComparisonSection]:
    for behavior, found in results.items():
        teacher = found["teacher"]
        chosen = found["chosen"]
        measure = found["measure"]
        rows = [*found["pupils"], teacher]
        table = [
            [
                "layers",
                "size",
                "parameters",
                "multiply-adds",
                measure,
                "share kept",
                *limit_heads(teacher["limits"]),
                "",
            ]
        ]
        table += [_cells(row, "teacher" if row is teacher else "chosen" if row == chosen else "") for row in rows]
        notes = [f"Shares count from random play, whose {measure} is {found['random_play']:.4g}."]
        if chosen and chosen["share"] - chosen["share_margin"] < found["keep"]:
            notes.insert(0, f"Its true share could be below {found['keep']:.0%}. To be surer, raise --episodes.")
        sizes = [row["size"] / 1000 for row in rows]
        lines = [
            Line(0, sizes, [100 * row["share"] for row in rows]),
            Line(1, sizes, [100 * found["keep"]] * len(rows)),
        ]
        figure = chart("Share of the score kept, in %", lines, "KB", 580)
        yield ComparisonSection(behavior, notes, [table], figure, [_verdict(found)])


def _verdict(found: ShrinkResult) -> Ruling:
    teacher = found["teacher"]
    if chosen := found["chosen"]:
        kept = f"{chosen['share']:.1%} +/- {chosen['share_margin']:.1%}"
        return Ruling(f"{found['model']} is {_size(chosen)}, down from {_size(teacher)}, and kept {kept}.", "good")
    if found["pupils"]:
        wanted = f"{found['keep']:.0%}{' and the limits' if teacher['limits'] else ''}"
        return Ruling(f"No smaller network kept {wanted}. Lower --keep, or play more --episodes.", "bad")
    return Ruling("It is too small to shrink: fewer units would save less than a tenth of its size.", "open")


def _cells(row: ScoredNetwork, note: str) -> list[str]:
    layers = "-".join(map(str, row["layers"]))
    if row["memory_size"]:
        layers += f", memory {row['memory_size']}"
    counts = f"{row['parameters']:,}", f"{row['multiply_adds']:,}"
    return [
        layers,
        _size(row),
        *counts,
        mean_text(row["score"]),
        f"{row['share']:.1%}",
        *map(limit_text, row["limits"].values()),
        note,
    ]


def _size(row: ScoredNetwork) -> str:
    return f"{row['size'] / 1000:,.1f} KB"
