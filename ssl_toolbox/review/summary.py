"""What the page's sidebar shows: the classes, the queues' sizes, the estimate and the advice."""

from collections import Counter

from ssl_toolbox.project.findings import errors_in_words
from ssl_toolbox.review.pages import Json
from ssl_toolbox.review.queues import Queues
from ssl_toolbox.review.standing import ASKING
from ssl_toolbox.review.stopping_rule import Left, Verdict, trend, verdict


def summary_of(queues: Queues) -> Json:
    standing, model, counts = queues.standing, queues.model, queues.counts
    labels, frozen, is_training = standing.labels, model.result.frozen, standing.is_training
    unflagged = is_training & ~standing.answered & ~model.suspect
    is_known = frozen is not None and frozen.noise_rate is not None
    errors = errors_in_words(float((1 - model.table.right[unflagged]).sum()) if is_known else None)
    left = Left(
        images=int((queues.is_live & is_training).sum()),
        suspects=counts["suspects"],
        disputed=counts["disputed"],
        audit=next((queue for queue in ("tests", "leaks", "duplicates", "outliers", "flaws") if counts[queue]), None),
        to_label=counts["next"],
        unknown=int(queues.waiting["unknown"].sum()),
        look_alikes=max(map(len, queues.look_alikes), default=0),
        skipped=sum(not own.isdisjoint(ASKING) for own in standing.skipped.values()),
    )
    estimates = {count: value for count, value in standing.estimates.items() if count < len(standing.changed)}
    estimates |= {len(standing.changed): model.estimate.value} if model.estimate else {}
    advice = Verdict("early", "No model yet", "It starts to learn once two classes have an image.", "next")
    if model.has_model:
        advice = verdict(list(standing.changed.values()), estimates, left, errors)
    ranked = {each.name: each._asdict() for each in model.annotators}
    return {
        "version": standing.version,
        "classes": [
            {
                "number": number,
                "count": queues.class_sizes.get(number, 0),
                "unused": labels.name_of[number] in labels.unused,
            }
            for number in sorted(labels.numbers[name] for name in labels.names)
        ],
        "names": labels.name_of,
        "merged": {
            number: today for number, name in labels.name_of.items() if (today := labels.numbers[name]) != number
        },
        "multiLabel": labels.multi_label,
        "counts": counts | {"labelled": int((labels.codes >= 0).sum()), "images": left.images},
        "skipped": Counter(queue for own in standing.skipped.values() for queue in own),
        "splits": list(queues.collection.evaluated),
        "annotators": list(
            (ranked | {name: {"name": name} for name in queues.collection.annotators if name not in ranked}).values()
        ),
        "hasModel": model.has_model,
        "estimate": model.estimate and model.estimate._asdict(),
        "trend": trend(estimates),
        "verdict": advice._asdict(),
        "errorsLeft": errors,
        "notices": model.notices,
        "unsaved": standing.is_due,
    }
