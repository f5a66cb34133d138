"""Prometheus's text format.

prometheus-client sorts and escapes the labels anew for each bucket, and holds the GIL meanwhile.
With hundreds of models, a scrape would hold up requests.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from app.telemetry.metrics.series import Family, Histogram, Labels

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def lines(family: Family, series: Mapping[Labels, Sequence[float]]) -> Iterator[str]:
    name = family.name
    yield f"# HELP {name} {family.help}\n# TYPE {name} {family.kind}\n"
    order = sorted((label, place) for place, label in enumerate(family.label_names))
    bounds = [f"{b:g}" for b in family.bounds] + ["+Inf"] if isinstance(family, Histogram) else []
    for labels, values in series.items():
        pairs = ",".join([f'{k}="{str(labels[i]).translate(_ESCAPES)}"' for k, i in order])
        braced, rest = (f"{{{pairs}}}", f",{pairs}") if pairs else ("", "")
        if bounds:
            counts = list(accumulate(values[:-1]))
            for bound, count in zip(bounds, counts, strict=True):
                yield f'{name}_bucket{{le="{bound}"{rest}}} {count}.0\n'
            yield f"{name}_sum{braced} {values[-1]}\n{name}_count{braced} {counts[-1]}.0\n"
        else:
            yield f"{name}{braced} {float(values[0])}\n"
