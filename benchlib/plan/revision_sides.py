"""The files that differ between rival revisions. Trials note whether they read their own copy or the working tree's."""

from pathlib import Path

from benchlib.core.settings import digest
from benchlib.plan.dependencies import LIBRARY_BUILD
from benchlib.plan.identity import Identity
from benchlib.plan.sides import NEVER_MEASURED, Side
from benchlib.store.git import COMPILED, INTERPRETED


def tell_revisions_apart(rivals: list[Identity], most: int | None = None) -> list[Identity]:
    """With `most`, only so many files are watched, code first."""
    receipts = {each.key: receipt for each in rivals if each.checkout and (receipt := each.checkout.receipt())}
    listings = [each.files for each in receipts.values()]
    names = {name for listing in listings for name in listing}
    differing = [name for name in names if len({listing.get(name) for listing in listings}) > 1]
    differing = sorted(differing, key=lambda name: (_suffix(name) not in INTERPRETED, name))[:most]
    repository = next(each.checkout.revision.repository for each in rivals if each.checkout)
    in_working_tree = repository.contents(differing)
    has_one_install = len({digest(_installs(each)) for each in rivals if each.checkout}) == 1

    def side_of(rival: Identity) -> Side:
        assert rival.checkout
        own = {name: receipts[rival.key].files[name] for name in differing if name in receipts[rival.key].files}
        places = ((repository.root, in_working_tree), (rival.checkout.root, own))
        copies = {
            name: {str(root / name): files[name] for root, files in places if name in files} for name in differing
        }
        # Unless a trial reads them, these show that all sides ran one binary, or one installed copy of the package.
        compiled = () if rival.checkout.build else COMPILED
        packages = rival.installed if has_one_install else set()
        expected = [
            name
            for name in own
            if _suffix(name) in compiled or (name.endswith(".py") and packages & set(Path(name[:-3]).parts[:2]))
        ]
        return Side(own, copies, [name for name in expected if not NEVER_MEASURED.fullmatch(name)])

    return [each.seeing(side_of(each)) if each.key in receipts else each for each in rivals]


def _installs(rival: Identity) -> dict[str, str]:
    return {name: content for name, content in rival.parts["files"].items() if name.startswith(LIBRARY_BUILD)}


def _suffix(name: str) -> str:
    return Path(name).suffix[1:]
