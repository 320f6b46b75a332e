"""Count what the store holds, and show some of it."""

from posefuse.data.store import Store
from posefuse.data.summary import summarise
from posefuse.plumbing.files import write_json
from posefuse.report.pictures import contact_sheet
from posefuse.study.paths import METRICS, PLOTS
from posefuse.study.plans import Plans


def main(plans: Plans) -> None:
    plans.start("describe")
    store = Store(plans.paths.store)
    summary = summarise(store)
    write_json(METRICS / "data.json", {"profile": plans.profile, **summary})
    contact_sheet(store, PLOTS / "contact-sheet", f"Profile {plans.profile}; {store.dataset}.")
    examples = {reason: name for name, reason in reversed(store.attributes.get("skipped_photos", {}).items())}
    for reason, count in summary["skipped"].items():
        example = f", as in {examples[reason]}" if reason in examples else ""
        print(f"Skipped {count:,}: {reason}{example}.")
    print(*summary["caveats"], f"{summary['people']:,} people; see metrics/data.json.", sep="\n")
